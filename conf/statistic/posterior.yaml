_target_: lf2i_lightning.statistics.posterior.Posterior
_partial_: true
