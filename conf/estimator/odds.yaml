# @package _global_
# A classifier of true against mismatched pairs: log odds.
defaults:
  - override /optimizer: soap

estimator:
  _target_: lf2i_lightning.estimators.odds.Odds
  _partial_: true
  embedding: null
  # null: 64 for a small problem, else 128.
  width: null
  depth: null
  rank: null
  # null: 0.1 with fewer than 1,500 pairs for each column of x, else 0.
  dropout: null
optimizer:
  learning_rate: 0.01
  batch_size: 256
