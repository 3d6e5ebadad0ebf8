"""Coverage, scored from parameter values and whether each was covered."""
