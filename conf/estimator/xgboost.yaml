# @package _global_
# Boosted trees for the mean and covariance. Needs the `xgboost` extra.
estimator:
  _target_: lf2i_lightning.estimators.xgboost.BoostedMoments
  _partial_: true
  # Cross-validation chooses each regression's depth, and its number of trees up to `trees`.
  depths: [2, 4, 6, 9]
  trees: 1000
  learning_rate: 0.1
  folds: 3
  seed: ${seed}
