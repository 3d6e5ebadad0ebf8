"""Sources of labelled pairs."""
