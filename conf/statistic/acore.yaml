_target_: lf2i_lightning.statistics.acore.ACORE
_partial_: true
