# @package _global_
# Teff, log g and [Fe/H] from Gaia XP spectra, trained under a selection bias.
# See docs/experiments.md#stars.
defaults:
  - override /data: gaia_spectra
  - override /estimator: robust_mixture
  - override /embedding: components
  # Labels with wild errors stretch Waldo's ellipsoids far more than the posterior's sets.
  - override /statistic: auto_posterior

estimator:
  dropout: 0.1
optimizer:
  learning_rate: 0.004
  weight_decay: 0.1
  batch_size: 256
  steps: 4000

measured_sets: 200
levels: [0.683, 0.9, 0.95]
sections:
  - _target_: lf2i_lightning.report.stellar.stars
    _partial_: true
