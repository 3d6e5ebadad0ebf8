# @package _global_
# The muon study at the published size, with a finer and wider CNN, for a GPU.
defaults:
  - /data.granularity: full
  - override /data: muon
  - override /statistic: waldo

levels: [0.683, 0.9]
sections:
  - _target_: lf2i_lightning.report.muon.muon_section
    _partial_: true
data:
  train: 400_000
  diagnostics: 30_000
cache_gigabytes: 8
cnn:
  patch: [1, 4, 4]
  channels: 32
  blocks: 2
optimizer:
  learning_rate: 0.003
  batch_size: 256
  steps: 14_000
trainer:
  precision: bf16-mixed
