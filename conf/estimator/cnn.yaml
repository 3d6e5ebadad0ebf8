# @package _global_
# A residual CNN, and a perceptron after it for the mean and covariance.
defaults:
  - mlp
  - /embedding@estimator.embedding: cnn
  - _self_

optimizer:
  learning_rate: 0.003
  batch_size: 128
  steps: 3000
