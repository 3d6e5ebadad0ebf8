# @package _global_
# For a statistic with nothing to train.
estimator: null
optimizer: null
scheduler: null
