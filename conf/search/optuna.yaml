# @package _global_
# lf2i-train -m search=optuna 'optimizer.learning_rate=tag(log,interval(1e-3,3e-2))'
defaults:
  - override /hydra/sweeper: optuna

objective: 0.9

hydra:
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1
    sampler:
      # With a seed, a search that is run again proposes the same trials, and skips those it finished.
      seed: 0
