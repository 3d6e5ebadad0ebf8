# @package _global_
# A mixture of Gaussians that first compresses a long x, or pools a large dataset.
defaults:
  - override /optimizer: soap

estimator:
  _target_: lf2i_lightning.estimators.compressed.CompressedMixture
  _partial_: true
  embedding: null
  # null: 64 for up to four parameters, else 128.
  width: null
  depth: null
  components: null
  # null: 0.1 where the pairs are few for the columns that the network reads, else 0.
  dropout: null
optimizer:
  batch_size: 256
