# x ~ N(theta, I) / 2 + N(theta, 0.01 I) / 2
_target_: lf2i_lightning.tasks.gaussian_mixture.GaussianMixture
theta: [-10, 10]
interest: null
observation: [8.5, -8.5]
