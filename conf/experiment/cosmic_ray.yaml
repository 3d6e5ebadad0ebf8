# @package _global_
# A categorical parameter beside continuous ones.
defaults:
  - override /task: cosmic_ray
  - override /prior: uniform
  - override /estimator: flow
  - override /statistic: posterior
