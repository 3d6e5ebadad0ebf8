# @package _global_
# Flow matching: moments, draws and densities.
estimator:
  _target_: lf2i_lightning.estimators.flow_matching.FlowMatching
  _partial_: true
  embedding: null
  # null: 64 for a small problem, else 128.
  width: null
  depth: null
  solver_steps: null
  # null: 0.1 with fewer than 1,500 pairs for each column of x, else 0.
  dropout: null
