# A peak, and a floor that shows the estimator the whole space.
_target_: lf2i_lightning.priors.Mixture
weights: [0.8, 0.2]
components:
  - {_target_: lf2i_lightning.priors.Normal, relative: true, mean: 0.5, sd: 0.1}
  - {_target_: lf2i_lightning.priors.Uniform}
