# @package _global_
# A perceptron for the mean and covariance.
estimator:
  _target_: lf2i_lightning.estimators.predictor.Predictor
  _partial_: true
  embedding: null
  # null: 64 for a small problem, else 128.
  width: null
  depth: null
  # null: 0.1 with fewer than 1,500 pairs for each column of x, else 0.
  dropout: null
