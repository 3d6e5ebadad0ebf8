# @package _global_
# Your own simulator: see docs/simulators.md.
defaults:
  - override /task: function
  - override /prior: uniform
  - override /estimator: compressed_mixture
  - override /statistic: auto

data:
  train: 50_000
  calibration: 100_000
  diagnostics: 20_000
  # Apart from run_dir and cache_dir, so that it outlives both and is never pruned.
  cache: simulation_cache
