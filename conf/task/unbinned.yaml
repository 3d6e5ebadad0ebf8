_target_: lf2i_lightning.tasks.unbinned.Unbinned
signal: 10 # events expected in the peak at mu = 1
background: 50 # events expected in the falling background at nu = 1
peak: 2
width: 0.15
scale: 1.5 # the background falls by e over this mass
mu: [0, 5]
nu: [0.5, 1.5]
interest: [mu]
observation: null # the masses of one dataset, drawn in the report
