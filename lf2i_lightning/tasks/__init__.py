"""Simulators with their parameter spaces."""
