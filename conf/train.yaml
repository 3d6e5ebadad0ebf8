defaults:
  - _self_
  - command
  - task: null
  - prior: null
  - data: simulated
  - optimizer: adamw
  - scheduler: linear
  - estimator: flow_matching
  - embedding: null
  - statistic: auto
  - calibrator: emulated
  - measurement: null
  - callbacks: default
  - trainer: default
  - logger: default
  - experiment: on_off
  - search: null

seed: 0
# The levels to check. null: [0.683, 0.9, 0.95, 0.99], less any that the pairs can't support.
levels: null
# The same command with the same run_dir resumes. For a sweep, it holds one folder for each job.
run_dir: ${hydra:runtime.output_dir}
# Discard whatever run is in run_dir, and start again.
overwrite: false
# Where runs share simulations and trained estimators. null: only within a sweep, while it lasts.
cache_dir: null
cache_gigabytes: 2
# How many diagnostic observations get their sets measured. null: as many as are quick.
measured_sets: null
# The level whose mean set size a search minimises.
objective: null
# Further procedures on the same estimator, side by side: {name: {statistic: ..., calibrator: ...}}.
alternatives: {}
# Further parts of the report: partials of (procedure, diagnosis, source).
sections: []
task: null
prior: null
scheduler: null
measurement: null

hydra:
  callbacks:
    sweep:
      _target_: lf2i_lightning.app.train.sweep.Sweep
  help:
    template: |
      Train an estimator, calibrate a test statistic, check its coverage, and write a report.

        lf2i-train
        lf2i-train experiment=muon data.granularity=features seed=1 run_dir=runs/a
        lf2i-train experiment=table data.path=cat.csv data.parameters=[z] data.features=[u,g,r,i]
        lf2i-train experiment=workspace task.path=BkgOnly.json task.patch=signal.json
        lf2i-train -m experiment=gaussian_mixture prior=wide,narrow statistic=waldo,posterior

      == Groups: choose with group=option ==

      $APP_CONFIG_GROUPS
      == Config: change with key=value, add with +key=value; null takes the default ==

      $CONFIG
