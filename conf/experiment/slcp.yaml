# @package _global_
# Five parameters and four modes.
defaults:
  - override /task: slcp
  - override /prior: uniform
  - override /estimator: flow
  - override /statistic: posterior

optimizer:
  steps: 3000
