# @package _global_
# Coverage at every noise level: see docs/problem.md#conditions.
defaults:
  - override /task: galaxy
  - override /prior: uniform
  - override /estimator: mlp
  - override /statistic: waldo

data:
  calibration: 1_000_000
