# @package _global_
# A signal strength from two counts, with the background as a nuisance.
defaults:
  - override /task: on_off
  - override /prior: uniform
  - override /estimator: flow_matching
  - override /statistic: waldo
