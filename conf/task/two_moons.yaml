_target_: lf2i_lightning.tasks.two_moons.TwoMoons
interest: null
observation: [0, 0]
