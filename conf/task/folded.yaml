# x ~ N(|theta|, 0.25^2)
_target_: lf2i_lightning.tasks.folded.Folded
observation: 1.2
