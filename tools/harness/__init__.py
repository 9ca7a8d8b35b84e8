"""What the tests, the benchmarks and the tools share: real servers, and what stands around them."""
