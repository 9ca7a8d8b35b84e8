"""Timings of this server and its peers, on Linux. See `python -m benchmarks --help`."""
