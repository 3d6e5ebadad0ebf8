_target_: lf2i_lightning.statistics.bff.BFF
_partial_: true
# The measure that the odds are averaged over: the training prior, or null for a uniform one.
prior: ${prior}
