# @package _global_
# h-ACORE and h-BFF, each with the default nuisance rule and with its classical hybrid one.
# The report adds the chi-squared cut-off.
defaults:
  - override /task: on_off
  - override /prior: uniform
  - override /estimator: odds
  - override /statistic: acore

levels: [0.95]
data:
  calibration: 60_000 # for each of the four procedures
alternatives:
  h-ACORE profiled:
    calibrator:
      _target_: lf2i_lightning.calibrators.emulated.Emulated
      nuisances: plug_in
  h-BFF:
    statistic: &bff
      _target_: lf2i_lightning.statistics.bff.BFF
      _partial_: true
      prior: ${prior}
  h-BFF averaged:
    statistic: *bff
    calibrator:
      _target_: lf2i_lightning.calibrators.emulated.Emulated
      nuisances: average
