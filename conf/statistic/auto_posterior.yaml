# The posterior if the estimator has a density; otherwise as `auto`.
_target_: lf2i_lightning.statistics.automatic.choose_statistic
_partial_: true
prefer_posterior: true
