"""Test statistics T(x; θ), where larger always means reject.

`summarize` takes x `(N, ...)` to `(N, k)`, once. `score` takes summaries `(A, B, k)` and the
parameters of interest `(A, B, p)` to T `(A, B)`.
"""
