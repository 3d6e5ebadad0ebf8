# @package _global_
# A muon's energy from a calorimeter: -m data.granularity=energy_sum,features,full
defaults:
  # A group rather than a plain key, so that each granularity can choose its estimator.
  - /data.granularity: features
  - override /data: muon
  - override /statistic: waldo

levels: [0.683, 0.9]
sections:
  - _target_: lf2i_lightning.report.muon.muon_section
    _partial_: true
