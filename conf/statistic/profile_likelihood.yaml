# The profile likelihood ratio of task=workspace. It needs no estimator.
_target_: lf2i_lightning.statistics.profile_likelihood.ProfileLikelihood
task: ${task}
