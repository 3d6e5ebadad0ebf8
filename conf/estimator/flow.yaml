# @package _global_
# A spline flow: moments, draws and cheap densities.
estimator:
  _target_: lf2i_lightning.estimators.flow.Flow
  _partial_: true
  embedding: null
  # null: 64 for a small problem, else 128.
  width: null
  depth: null
  transforms: null
  bins: null
  # null: 0.1 with fewer than 1,500 pairs for each column of x, else 0.
  dropout: null
