_target_: lf2i_lightning.priors.Normal
mean: null # a number, or one for each parameter; null for the centre
sd: null # null for a quarter of the range
parameters: null # null for all; the others are uniform
