defaults:
  - command
  - _self_
  - calibrator: emulated # for recalibrate
  - measurement: null

run: ??? # the folder of a finished run
observations: null # a file, a pattern, a folder, or a list of them
levels: null # null for those that the run checked
output: sets.csv # .csv, .csv.gz or .parquet
pieces: null # a second table, with a row for each piece of a set
regions: null # a third, with a row for each grid point inside a joint region
resolution: 64 # grid points along each axis of `regions`
plots: 6 # observations drawn in <output>_plot.png
spreadsheet: false # put ' before every id in CSV, so that a spreadsheet keeps its digits
overwrite: false # replace a file that is not an unedited earlier output
device: null # where the statistic is evaluated, such as cuda or cuda:1; null for the CPU

id: null # carried to the output; for a run on datasets, rows that share it are one dataset
features: null # if columns go by other names here: {the run's name: this file's}, or a list in order
filter: null # expressions that a row must satisfy
ignore_cuts: null # columns whose cuts in the run's data.filter are not to apply

# Your own code, if the run has any, as my_file.py:name or module.name. `own.` may be left out.
own:
  statistic: null
  estimator: null
  embedding: null
  model: null

# Rows that hold every parameter's true value diagnose the run
diagnose: null # true to insist, false to skip
diagnosed_rows: 20_000 # a random sample of this size, if there are more
report: null # the folder; null for <output>_report

# With measurement=limit or interval, one observation is measured by toys, into `report`
measurement: null
task: {} # changes to the run's task; your own simulator is named again: +task.function=...

# Calibrate the run's statistic again, on the labelled rows of `recalibrate`, and save it as `new_run`
recalibrate: null
new_run: null
seed: 0

# One part of the observations: -m shards=4 shard=0,1,2,3
shards: 1
shard: 0

# The file's layout; null is worked out from the file
format: null # text, parquet, feather, hdf5, fits, votable, ipac, cds, root, npy or npz
key: null # the tree, dataset, group or extension
names: null # for a file with no header
delimiter: null
decimal: null
thousands: null
comment: null
skip: null # line numbers to leave out
encoding: utf-8-sig
null_values: null # values that mean "missing", besides those of the run
scratch: null # where large temporary files go

hydra:
  sweep:
    # Only a launcher's logs go here.
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  help:
    template: |
      Give confidence sets for a table of observations, from a saved run.

        lf2i-evaluate run=runs/a observations=obs.csv levels=[0.683,0.9] output=sets.csv
        lf2i-evaluate run=runs/a recalibrate=labelled.csv new_run=runs/b
        lf2i-evaluate run=runs/a measurement=limit 'measurement.observation=[93,81]'
        lf2i-evaluate -m run=runs/a observations=large.parquet shards=4 shard=0,1,2,3

      == Groups for recalibrating ==

      calibrator: emulated, quantile_regression, chi_squared

      == Config: change with key=value ==

      $CONFIG
