# @package _global_
# Credible and prediction intervals lose coverage away from the prior.
defaults:
  - override /task: gaussian
  - override /prior: central
  - override /estimator: flow_matching
  - override /statistic: waldo
