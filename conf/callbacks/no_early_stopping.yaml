# They run in this order, and any that you add run after them.
best_weights:
  _target_: lf2i_lightning.training.weights.BestWeights
  monitor: val_loss # null keeps the last weights

# The run gives these two their statistic, pairs and seed. A subclass may take the place of either.
calibrate:
  _target_: lf2i_lightning.training.callbacks.Calibrate
  _partial_: true
diagnose:
  _target_: lf2i_lightning.training.callbacks.Diagnose
  _partial_: true
