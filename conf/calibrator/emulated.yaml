_target_: lf2i_lightning.calibrators.emulated.Emulated
# null: pivot. It and maximum hold at every value of the nuisances; average and plug_in do not.
nuisances: null
