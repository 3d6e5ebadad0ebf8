"""Neyman inversion: from a test at each parameter value to a set."""
