"""Long statistical runs and timings, beside the peers."""
