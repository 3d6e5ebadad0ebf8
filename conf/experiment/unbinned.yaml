# @package _global_
# A peak on a falling background, from a Poisson number of unbinned events.
defaults:
  - override /task: unbinned
  - override /prior: uniform
  - override /estimator: compressed_mixture
  - override /statistic: auto

data:
  train: 50_000
  calibration: 200_000
