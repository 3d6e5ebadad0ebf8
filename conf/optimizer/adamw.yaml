# An estimator or an experiment may set these keys, whichever optimizer is chosen.
_target_: lf2i_lightning.training.optimization.adamw
_partial_: true
learning_rate: null
weight_decay: null
batch_size: null
# null: as many as the estimator asks for; see docs/estimators.md.
steps: null
