"""What every stage shares: the parameter space, pairs, levels, seeds and errors."""
