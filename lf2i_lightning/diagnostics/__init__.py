"""Diagnostics: estimates of the coverage P(θ ∈ R(x) | θ) and of set size (arXiv:2107.03920)."""
