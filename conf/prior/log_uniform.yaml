_target_: lf2i_lightning.priors.LogUniform
parameters: null # null for all; the others are uniform
