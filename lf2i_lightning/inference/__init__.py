"""From a statistic to a checked procedure, and from a procedure to confidence sets."""
