"""Cal-PIT (Dey et al., arXiv:2205.14568): tests and recalibration of a posterior given x."""

from lf2i_lightning.cal_pit.posterior import CalPIT

__all__ = ["CalPIT"]
