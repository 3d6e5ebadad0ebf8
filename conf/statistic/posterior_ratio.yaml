_target_: lf2i_lightning.statistics.posterior_ratio.PosteriorRatio
_partial_: true
