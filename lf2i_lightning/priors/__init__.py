"""Training priors. They change the size of the sets, and never their coverage.

A prior is written without a space, and `within(space)` truncates it to one. Each acts on the
`parameters` that it names (by default all continuous ones), and is uniform in the rest.
"""

from lf2i_lightning.priors.base import Prior, Truncated
from lf2i_lightning.priors.combined import Mixture, Product, as_prior
from lf2i_lightning.priors.from_torch import TorchPrior
from lf2i_lightning.priors.simple import Frequencies, LogUniform, Normal, Uniform

__all__ = [
    "Frequencies",
    "LogUniform",
    "Mixture",
    "Normal",
    "Prior",
    "Product",
    "TorchPrior",
    "Truncated",
    "Uniform",
    "as_prior",
]
