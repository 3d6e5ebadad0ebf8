wandb:
  _target_: lf2i_lightning.app.train.tracking.WandbTracker
  folder: ${run_dir}
  # offline, online or disabled. Only online needs a login, or sends anything.
  mode: ${oc.env:WANDB_MODE,offline}
  project: lf2i-lightning
  entity: null
  # null: the run's folder, and for the group, the sweep's.
  name: null
  group: null
  tags: []
