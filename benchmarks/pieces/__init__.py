"""Whether limits hold every θ that the test accepts, where sets have several pieces."""
