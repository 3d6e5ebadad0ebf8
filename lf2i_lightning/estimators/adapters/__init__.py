"""Models that were trained elsewhere, as estimators."""
