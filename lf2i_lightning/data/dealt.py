"""A source whose four splits are of one kind: rows that were dealt out once."""

from abc import abstractmethod

from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.protocols import Source

#: By their keys in the config.
SPLITS = ("train", "calibration", "diagnostics", "reserve")


class Dealt(Source):
    @abstractmethod
    def pairs(self, split: str) -> Pairs:
        """Those of one of `SPLITS`."""

    def training(self) -> Pairs:
        return self.pairs("train")

    def calibration(self) -> Pairs:
        return self.pairs("calibration")

    def diagnostics(self) -> Pairs:
        return self.pairs("diagnostics")

    def reserve(self) -> Pairs:
        return self.pairs("reserve")
