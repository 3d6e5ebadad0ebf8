_target_: lf2i_lightning.data.catalogue.Catalogue
path: null # a file, a pattern, a folder, or a list of them

# Columns, each by name, by pattern (mag_*) or as an expression (u-g)
parameters: null
features: null
exclude: null # columns that no pattern takes; none takes a parameter, the id or the group
interest: null # the other parameters are nuisances; null for all
bounds: null # {name: [lower, upper] or [label, ...]}; null for the region that the labels cover
categorical: null # parameters whose numbers are labels; text always is
log: null # parameters that span decades
periodic: null # parameters whose declared bounds are one point, such as angles
integer: null # parameters that are whole numbers
where: null # an expression that θ must satisfy; other rows are left out
conditions: null # known quantities, such as brightness, at each value of which coverage must hold
missing: null # features that may be empty; otherwise such rows are left out
censored: null # {feature: [lower, upper], or an expression that is true where the cell is a limit}
id: null # carried to the output of evaluate.py
extended: false # true: a row is an event, and rows that share the id are one dataset, of any size
group: null # rows that share this column's value fall in one split; null for the id

# Rows
filter: null # expressions that a row must satisfy
groups: null # {name: expression}: rows whose coverage is reported separately
selection: null # for the training rows alone: an expression, or a name in `selections`
selections: null # {name: {rule: expression, share: the fraction of training rows that obey it}}

# Splits, as counts or fractions. Those left null share the rest as 38 : 38 : 16 : 8, but
# diagnostics and the reserve get the 5,100 rows that a verdict takes, if the table can spare them.
train: null
calibration: null
diagnostics: null
reserve: null # for the second check, if the first one fails
train_path: null
calibration_path: null
diagnostics_path: null
reserve_path: null
seed: ${seed}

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
null_values: null # values that mean "missing": [-99], or {column: [99]}

memory_mb: 500 # features beyond this are kept on disk
scratch: ${cache_dir} # where; null for the system's temporary folder
