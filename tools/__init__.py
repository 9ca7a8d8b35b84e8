"""Scripts for developers. Run each from the repository root with `python -m tools.NAME`."""
