best_weights:
  _target_: lf2i_lightning.training.weights.BestWeights
  monitor: val_loss
