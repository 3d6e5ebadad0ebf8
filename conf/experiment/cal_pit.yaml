# @package _global_
# A normal posterior where the true one has two modes: Cal-PIT finds the fault, and repairs it.
defaults:
  - override /task: folded
  - override /prior: uniform
  - override /estimator: mlp
  - override /statistic: auto

sections:
  - _target_: lf2i_lightning.report.cal_pit.cal_pit_section
    _partial_: true
    pairs: 30_000
