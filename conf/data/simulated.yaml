_target_: lf2i_lightning.data.simulated.Simulated
task: ${task}
prior: ${prior}
train: 100_000 # pairs under the prior
calibration: null # pairs that the calibrator may simulate; null for 300,000, or fewer if n > 10
diagnostics: 20_000 # pairs over the whole space, faces and corners included
n: null # observations in a dataset: a size, or a list of sizes
seed: ${seed}
cache: ${cache_dir} # keeps your own simulator's output; null for none
