_target_: lf2i_lightning.calibrators.monte_carlo.MonteCarlo
# null: as many as leave each point 5,000 simulations.
points: null
