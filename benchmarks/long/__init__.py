"""Statistical tests that are too long for CI: bash tools/test benchmarks/long"""
