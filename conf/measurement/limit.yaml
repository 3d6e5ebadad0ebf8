# One observation, by toys: an upper limit, a significance, a set and the goodness of fit.
observation: null # one observation or dataset; null for the task's own
background: 0 # the parameter's value with no signal; null for no limit and no significance
level: 0.95 # of the limit
set_level: 0.683 # of the two-sided set; null for none
scan: null # a second parameter of interest, such as a mass: a global significance, and no limit
log_likelihood: null # my_sim.py:log_likelihood, for far tails; null for the task's own, if any
budget: null # rows simulated for each question; null to suit their cost
labels: {} # LaTeX for figures, by name: {mu: '$\mu$'}
point: {} # where the signal lies in a sweep, if not in a patch set: {mass: 300}
