# @package _global_
defaults:
  - override /estimator: cnn
  - override /embedding: cnn

data:
  granularity: full
# How the CNN reads a row, whichever estimator it serves.
cnn:
  grid: [50, 32, 32]
  patch: [2, 8, 8]
optimizer:
  learning_rate: 0.003
  batch_size: 64
  steps: 10_000
