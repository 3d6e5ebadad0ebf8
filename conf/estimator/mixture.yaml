# @package _global_
# A mixture of Gaussians: for separate or sharp modes, with the cheapest densities.
estimator:
  _target_: lf2i_lightning.estimators.mixture.MixtureDensity
  _partial_: true
  embedding: null
  # null: 64 for a small problem, else 128.
  width: null
  depth: null
  components: null
  # null: 0.1 with fewer than 1,500 pairs for each column of x, else 0.
  dropout: null
optimizer:
  weight_decay: 0.01
  batch_size: 256
