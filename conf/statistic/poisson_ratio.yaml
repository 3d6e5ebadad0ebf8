# The exact likelihood ratio for counts ~ Poisson(mu + background). It needs estimator=none.
_target_: lf2i_lightning.statistics.poisson_ratio.PoissonRatio
_partial_: true
background: ${oc.select:task.background,0}
