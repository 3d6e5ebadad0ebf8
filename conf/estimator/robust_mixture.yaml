# @package _global_
# For a catalogue in which some labels are wrong: a few Gaussians that don't stretch to reach them.
estimator:
  _target_: lf2i_lightning.estimators.robust.RobustMixture
  _partial_: true
  embedding: null
  # null: 64 for a small problem, else 128.
  width: null
  depth: null
  components: null
  # The share of the training labels that may have nothing to do with their x. null: 0.02.
  outliers: null
  # null: 0.1 with fewer than 1,500 pairs for each column of x, else 0.
  dropout: null
