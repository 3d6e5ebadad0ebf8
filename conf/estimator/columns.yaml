# @package _global_
# No training: the features are predicted means, one for each parameter of interest, and then
# their variances.
estimator:
  _target_: lf2i_lightning.estimators.adapters.columns.Columns
  _partial_: true
  embedding: null
  # Their places among the features, from 0, if they lie otherwise.
  means: null
  variances: null
  # Whether the variances' columns hold standard deviations.
  sd: null
optimizer:
  weight_decay: 0.0
  steps: 1
