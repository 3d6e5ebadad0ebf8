# @package _global_
# The prior changes the size of the sets and not their coverage: prior=wide,narrow,shifted.
defaults:
  - override /task: gaussian_mixture
  - override /prior: narrow
  - override /estimator: flow
  - override /statistic: waldo

data:
  calibration: 1_000_000
