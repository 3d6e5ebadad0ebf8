"""What running a simulator takes: its identity, its cache, its failures."""
