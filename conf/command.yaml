# @package _global_
# What both commands ask of Hydra: stay in the user's folder, and write no files of its own.
defaults:
  - override /hydra/job_logging: none

hydra:
  output_subdir: null
  hydra_logging:
    loggers: # these report every modifier and every glyph
      pyhf: {level: WARNING}
      fontTools: {level: WARNING}
  job:
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
