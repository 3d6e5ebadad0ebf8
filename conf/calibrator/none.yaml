# @package _global_
# For a run that only measures its own observation, and so may have hundreds of nuisances.
calibrator: null
