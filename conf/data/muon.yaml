_target_: lf2i_lightning.data.muon.Muons
# energy_sum, features or full. With experiment=muon it also picks the usual estimator.
granularity: features
# HDF5 or ROOT files in the public layouts. null: the parametrised simulation.
path: null
energy: [100, 2000] # GeV
train: 120_000 # with files, null takes all that the other splits leave
calibration: 100_000
diagnostics: 20_000
threshold: 0.001 # GeV; a simulated cell with less reads zero
seed: ${seed}
cache: ${cache_dir}
