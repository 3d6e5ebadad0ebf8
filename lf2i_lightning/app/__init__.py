"""The two commands: from a config to objects, and a run's life."""
