"""Test statistics. Larger always means reject."""
