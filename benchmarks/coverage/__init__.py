"""Local coverage of a calibrator, on problems for tuning and on others held out."""
