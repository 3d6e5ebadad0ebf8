defaults:
  - no_early_stopping

early_stopping:
  _target_: lf2i_lightning.training.stopping.StopWhenOverfitting
  monitor: null
  patience: null
