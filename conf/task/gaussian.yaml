# x ~ N(theta, sd^2)
_target_: lf2i_lightning.tasks.gaussian.Gaussian
theta: [-10, 10]
sd: 1
observation: 6
