_target_: lf2i_lightning.statistics.waldo.Waldo
_partial_: true
