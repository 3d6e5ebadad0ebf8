# Your own simulator: see docs/simulators.md.
_target_: lf2i_lightning.tasks.function.FunctionTask
function: null # my_sim.py:simulate, or my_package.module:simulate
bounds: null # {mu: [0, 5], kind: [gamma, proton]}, in the order of theta's columns
interest: null # the rest are nuisances; null for all
log: [] # parameters that span decades
periodic: [] # parameters whose bounds are one point, such as angles
integer: [] # parameters that are whole numbers
where: null # an expression that θ must satisfy: 'task.where="m1 >= m2"'
columns: null # the names of x's columns; null for x0, x1, ...
conditions: [] # columns that coverage must hold conditionally on
missing: [] # columns in which NaN is a missing value, and no failure
observation: null # drawn in the report
options: null # keyword arguments for the function
batched: true # false if it takes one row of theta at a time
arrays: auto # what it is given: torch, numpy or float32
workers: 1 # processes; -1 for one per core
scheduler: null # tcp://host:port of a Dask scheduler, whose workers then simulate
block: 16384 # the most rows in one call
trust_cache: false # true shares kept simulations even if the function isn't fixed by its seed
