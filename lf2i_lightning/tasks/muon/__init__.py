"""Muons in a lead tungstate calorimeter: a parametrised simulation, and features of its cells."""
