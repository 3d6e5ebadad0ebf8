"""All that exists only to open the runs of earlier formats. None of it fits anything."""

# Importing them makes their classes known to `storage`.
from lf2i_lightning.inference.formats import format_1, format_2

__all__ = ["format_1", "format_2"]
