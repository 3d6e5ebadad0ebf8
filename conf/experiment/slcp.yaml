# @package _global_
# Five parameters and four modes.
defaults:
  - override /task: slcp
  - override /prior: uniform
  - override /estimator: mixture
  - override /statistic: posterior

data:
  train: 300_000
