# A W&B sweep over On/Off's training: see docs/runs.md#hyperparameter-search.
program: train.py
method: bayes
run_cap: 20
metric:
  name: objective
  goal: minimize
parameters:
  optimizer.learning_rate:
    distribution: log_uniform_values
    min: 0.001
    max: 0.03
  optimizer.weight_decay:
    values: [0, 0.01, 0.1]
  estimator.width:
    values: [32, 64, 128]
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=on_off
  - objective=0.9
  # As key=value, and never ++key=value, so that a mistyped key is an error.
  - ${args_no_hyphens}
