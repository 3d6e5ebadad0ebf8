# n_s ~ Poisson(nu * background + mu * signal), n_b ~ Poisson(nu * tau * background)
_target_: lf2i_lightning.tasks.on_off.OnOff
signal: 15
background: 70
tau: 1
mu: [0, 5]
nu: [0.6, 1.4]
interest: [mu] # [mu, nu] for the joint region
observation: [93, 81] # drawn in the report
