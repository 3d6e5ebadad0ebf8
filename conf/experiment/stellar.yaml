# @package _global_
# Teff, log g and [Fe/H] from Gaia XP spectra, trained under a selection bias. See docs/stars.md.
defaults:
  - override /data: gaia_spectra
  - override /estimator: flow
  - override /embedding: mlp
  - override /statistic: waldo

estimator:
  embedding:
    hidden: [128]
optimizer:
  learning_rate: 0.003
  weight_decay: 0.1
  batch_size: 256
  steps: 2500

levels: [0.683, 0.9, 0.95]
sections:
  - _target_: lf2i_lightning.report.stellar.stars
    _partial_: true
