"""The classes and migrations that exist only to open earlier formats. None fits anything."""

# Importing them makes their classes known to `storage`.
from lf2i_lightning.inference.formats import format_1, format_2

__all__ = ["format_1", "format_2"]
