# The posterior ratio for compressed_mixture, and ACORE for odds. Otherwise Waldo, or the posterior
# if a parameter of interest is categorical.
_target_: lf2i_lightning.statistics.automatic.choose_statistic
_partial_: true
