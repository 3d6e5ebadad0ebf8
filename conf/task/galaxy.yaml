# Stellar mass and star-formation timescale, from five magnitudes and their error.
_target_: lf2i_lightning.tasks.galaxy.Galaxy
noise: [0.03, 0.09] # the range of errors, in magnitudes, for most galaxies
shallow_noise: [0.09, 0.3] # and for the rest
shallow_share: 0.2
conditions: [noise] # [] for sets that hold only on average over the noise
interest: null
observation: null
