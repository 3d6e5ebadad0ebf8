# @package _global_
# A labelled table of your own: give data.path, data.parameters and data.features.
defaults:
  - override /data: table
  - override /estimator: flow
  - override /statistic: auto
