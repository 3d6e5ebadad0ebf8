# @package _global_
# The unified intervals for a Poisson signal, from simulations alone.
defaults:
  - override /task: feldman_cousins
  - override /prior: uniform
  - override /estimator: none
  - override /statistic: poisson_ratio

data:
  calibration: 1_000_000
