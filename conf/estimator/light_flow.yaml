# @package _global_
# A flow of one spline: a third of the work, for posteriors with one mode.
defaults:
  - flow
  - _self_

estimator:
  transforms: 1
