_target_: lf2i_lightning.calibrators.emulated.Emulated
# pivot and maximum hold at every value of the nuisances; average and plug_in do not.
nuisances: pivot
