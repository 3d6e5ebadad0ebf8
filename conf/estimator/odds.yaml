# @package _global_
# A classifier of true against mismatched pairs: log odds.
estimator:
  _target_: lf2i_lightning.estimators.odds.Odds
  _partial_: true
  embedding: null
  # null: 64 for a small problem, else 128.
  width: null
  depth: 3
  rank: 32
optimizer:
  learning_rate: 0.003
  weight_decay: 0.01
  batch_size: 512
  # null: 1,000 for a small problem, else 2,500.
  steps: null
