"""What the tests, the chaos run and the benchmarks share."""
