"""The benchmark of the memory policies; see docs/benchmark.md."""
