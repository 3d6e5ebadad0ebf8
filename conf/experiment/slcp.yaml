# @package _global_
# Five parameters and four modes. Waldo's sets span the modes, so their limits are easy to find.
defaults:
  - override /task: slcp
  - override /prior: uniform
  - override /estimator: mlp
  - override /statistic: waldo

data:
  train: 300_000
  calibration: 1_000_000
