"""The statistic that suits an estimator and a space."""

from typing import Any

from lf2i_lightning.core.space import Space
from lf2i_lightning.estimators.compressed import CompressedMixture
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.acore import ACORE
from lf2i_lightning.statistics.posterior import Posterior
from lf2i_lightning.statistics.posterior_ratio import PosteriorRatio
from lf2i_lightning.statistics.requirements import space_of
from lf2i_lightning.statistics.waldo import Waldo


def choose_statistic(
    estimator: Any, space: Space | None = None, prefer_posterior: bool = False
) -> Statistic:
    """Waldo; the posterior if preferred, or for a categorical parameter; ACORE for odds; and the
    posterior ratio for a compressed mixture."""
    if isinstance(estimator, CompressedMixture) and not prefer_posterior:
        return PosteriorRatio(estimator, space)
    if hasattr(estimator, "log_odds") and not hasattr(estimator, "moments"):
        return ACORE(estimator, space)
    if hasattr(estimator, "log_prob") and (
        prefer_posterior
        or space_of(estimator, space).of_interest.categories
        or not hasattr(estimator, "moments")
    ):
        return Posterior(estimator, space)
    return Waldo(estimator, space)
