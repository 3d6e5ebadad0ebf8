# @package _global_
# A categorical parameter beside continuous ones.
defaults:
  - override /task: cosmic_ray
  - override /prior: uniform
  - override /estimator: mixture
  - override /statistic: posterior
