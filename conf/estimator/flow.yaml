# @package _global_
# A spline flow: moments, draws and cheap densities.
estimator:
  _target_: lf2i_lightning.estimators.flow.Flow
  _partial_: true
  embedding: null
  # null: 64 for a small problem, else 128.
  width: null
  depth: 3
  transforms: null
  bins: null
  # null: 0.1 with fewer than 1,500 pairs for each column of x, else 0.
  dropout: null
optimizer:
  learning_rate: 0.005
  weight_decay: 0.1
  batch_size: 512
  # null: 340 or 1,000 for a small problem, else 2,500; fewer for a small table.
  steps: null
