seed: 0
levels: null
run_dir: whole_run
overwrite: false
cache_dir: null
cache_gigabytes: 2
measured_sets: 20
objective: null
alternatives: {}
sections: []
task:
  _target_: lf2i_lightning.tasks.gaussian.Gaussian
  theta:
  - -10
  - 10
  sd: 1
  observation: 6
prior:
  _target_: lf2i_lightning.priors.Normal
  relative: true
  mean: 0.5
  sd: 0.1
scheduler:
  _target_: lf2i_lightning.training.optimization.linear_schedule
  _partial_: true
measurement: null
data:
  _target_: lf2i_lightning.data.simulated.Simulated
  task:
    _target_: lf2i_lightning.tasks.gaussian.Gaussian
    theta:
    - -10
    - 10
    sd: 1
    observation: 6
  prior:
    _target_: lf2i_lightning.priors.Normal
    relative: true
    mean: 0.5
    sd: 0.1
  train: 3000
  calibration: 4000
  diagnostics: 1000
  'n': null
  seed: 0
  cache: null
optimizer:
  _target_: lf2i_lightning.training.optimization.adamw
  _partial_: true
  learning_rate: 0.005
  weight_decay: 0.1
  batch_size: 512
  steps: 150
estimator:
  _target_: lf2i_lightning.estimators.predictor.Predictor
  _partial_: true
  embedding: null
  width: 16
  depth: 3
  dropout: null
statistic:
  _target_: lf2i_lightning.statistics.waldo.Waldo
  _partial_: true
calibrator:
  _target_: lf2i_lightning.calibrators.emulated.Emulated
  nuisances: pivot
callbacks:
  best_weights:
    _target_: lf2i_lightning.training.weights.BestWeights
    monitor: val_loss
  calibrate:
    _target_: lf2i_lightning.training.callbacks.Calibrate
    _partial_: true
  diagnose:
    _target_: lf2i_lightning.training.callbacks.Diagnose
    _partial_: true
  early_stopping:
    _target_: lf2i_lightning.training.stopping.StopWhenOverfitting
    monitor: val_loss
    patience: 10
trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32-true
  max_epochs: null
  check_val_every_n_epoch: null
  log_every_n_steps: 50
  num_sanity_val_steps: 0
  enable_progress_bar: true
  enable_model_summary: false
logger:
  csv:
    _target_: pytorch_lightning.loggers.CSVLogger
    save_dir: whole_run
    name: logs
