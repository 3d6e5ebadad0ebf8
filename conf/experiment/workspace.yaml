# @package _global_
# A search from a HistFactory workspace: see docs/measurement.md.
defaults:
  - override /task: workspace
  - override /estimator: none
  - override /statistic: profile_likelihood
  - override /calibrator: none
  - override /measurement: limit

measurement:
  budget: 80_000
