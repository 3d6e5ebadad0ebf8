_target_: lf2i_lightning.data.simulated.Simulated
task: ${task}
prior: ${prior}
train: 100_000 # pairs under the prior
calibration: 300_000 # observations that the calibrator may simulate
diagnostics: 20_000 # pairs over the whole space, faces and corners included
n: null # observations in a dataset: a size, or a list of sizes
seed: ${seed}
cache: ${cache_dir} # keeps your own simulator's output; null for none
