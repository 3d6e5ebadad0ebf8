# @package _global_
# Disjoint sets from the posterior statistic, beside Waldo's.
defaults:
  - override /task: two_moons
  - override /prior: uniform
  - override /estimator: mixture
  - override /statistic: posterior

alternatives:
  Waldo:
    statistic:
      _target_: lf2i_lightning.statistics.waldo.Waldo
      _partial_: true

data:
  train: 300_000
