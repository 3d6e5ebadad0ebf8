"""Neyman inversion: R(x) = {θ : T(x; θ) ≤ C(θ)}, for critical values C (arXiv:2107.03920).

`neyman` searches each stratum's `acceptance` region, by `intervals` for one continuous parameter,
`regions` for two or three, and `nested_sampling` for more.
"""
