"""The pairs of a run that measures one observation, and calibrates nothing."""

from lf2i_lightning.core.pairs import Pairs
from lf2i_lightning.data.simulated import Simulated
from lf2i_lightning.protocols import Budget, Source

_SAMPLE = 64


class TrainingOnly(Source):
    """If there is an estimator, it learns only the parameters of interest, as the nuisances may
    number hundreds. The diagnostic pairs are a few, by which a resumed run knows its simulator."""

    def __init__(self, whole: Simulated, trains: bool) -> None:
        self.whole, self.task = whole, whole.task
        self.space = whole.space.of_interest if trains else whole.space
        self.shape, self.n, self.columns = whole.shape, whole.n, whole.columns
        self.missing, self.notes = whole.missing, whole.notes  # type: ignore[method-assign]

    def training(self) -> Pairs:
        return self._narrowed(self.whole.training())

    def calibration(self) -> Budget:
        return self.whole.calibration()

    def diagnostics(self) -> Pairs:
        return self._narrowed(self.whole.under_prior(_SAMPLE))

    reserve = diagnostics

    def _narrowed(self, pairs: Pairs) -> Pairs:
        return Pairs(pairs.theta[:, self.whole.space.columns(self.space.names)], pairs.x)
