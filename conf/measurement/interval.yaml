# One observation, by toys: a set for one or two parameters, and the goodness of fit.
defaults:
  - limit

background: null
