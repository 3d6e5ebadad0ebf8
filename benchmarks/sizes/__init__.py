"""The size of default sets beside the exact likelihood ratio's; see docs/benchmarks.md."""
