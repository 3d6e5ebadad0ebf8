# n ~ Poisson(mu + background)
_target_: lf2i_lightning.tasks.feldman_cousins.FeldmanCousins
background: 3
mu: [0, 20]
observation: 6
