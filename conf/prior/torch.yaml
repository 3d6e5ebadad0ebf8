# Any of torch.distributions, as in prior.distribution=Gamma prior.options=[2,1]
_target_: lf2i_lightning.priors.TorchPrior
distribution: Cauchy
options: [0, 1] # its arguments, in order
parameters: null # null for all; the others are uniform
