# @package _global_
# Boosted trees for the mean and covariance. Needs the `xgboost` extra.
estimator:
  _target_: lf2i_lightning.estimators.xgboost.BoostedMoments
  _partial_: true
  # Cross-validation chooses each regression's depth, and its number of trees up to `trees`.
  depths: null
  trees: null
  learning_rate: null
  folds: null
  seed: ${seed}
