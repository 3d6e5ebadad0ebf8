# The whole space.
_target_: lf2i_lightning.priors.Uniform
