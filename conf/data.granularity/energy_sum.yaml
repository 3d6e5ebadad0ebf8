# @package _global_
defaults:
  - override /estimator: xgboost

data:
  granularity: energy_sum
