"""Models of θ given x."""
