# The rate warms up, and then falls to zero.
_target_: lf2i_lightning.training.optimization.linear_schedule
_partial_: true
