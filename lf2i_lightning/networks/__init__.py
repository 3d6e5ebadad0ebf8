"""Building blocks of the estimators."""
