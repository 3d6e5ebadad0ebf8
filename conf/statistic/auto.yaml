# Waldo; the posterior if a parameter of interest is categorical; ACORE for odds.
_target_: lf2i_lightning.statistics.automatic.choose_statistic
_partial_: true
