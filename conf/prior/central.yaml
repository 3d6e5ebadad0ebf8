# N(0, sd 2) on [-10, 10].
_target_: lf2i_lightning.priors.Normal
relative: true # mean and sd are fractions of the range
mean: 0.5
sd: 0.1
