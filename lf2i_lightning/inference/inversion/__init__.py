"""Neyman inversion: R(x) = {θ : T(x; θ) ≤ C(θ)}, for critical values C (arXiv:2107.03920).

`neyman` cuts the space into `slices`, one for each category and small integer, and has `finding`
search the `acceptance` region in each. A `survey` looks for every mode of T. One parameter's pieces
are `intervals`. Compact pieces of more are measured as `stars`, and any other shape by `regions`
or, with four or more parameters, by `nested_sampling`.
"""
