_target_: lf2i_lightning.priors.Uniform
bounds: null # {mu: [1, 2]} for a part of the space
