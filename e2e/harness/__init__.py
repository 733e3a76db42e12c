"""What the tests, the demo and the benchmarks share: programs, fake credentials, and the kind cluster."""
