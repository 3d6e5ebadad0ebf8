"""Ways to learn the law of a statistic at each parameter value."""
