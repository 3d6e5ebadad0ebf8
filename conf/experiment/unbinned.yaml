# @package _global_
# A peak on a falling background, from a Poisson number of unbinned events.
defaults:
  - override /task: unbinned
  - override /prior: uniform
  - override /estimator: mlp
  - override /statistic: waldo
