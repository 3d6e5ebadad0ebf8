# Callbacks for training. Calibration and diagnostics always follow them.
defaults:
  - no_early_stopping

early_stopping:
  _target_: lf2i_lightning.training.stopping.StopWhenOverfitting
  monitor: val_loss
  patience: 10
