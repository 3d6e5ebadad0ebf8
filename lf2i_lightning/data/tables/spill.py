"""An array built from blocks of rows, which moves to disk when it outgrows its share of memory."""

from tempfile import TemporaryFile
from typing import IO

import numpy as np

from lf2i_lightning.data.tables.options import FileOptions

DEFAULT_MEMORY_MB = 500


class Spill:
    def __init__(
        self, width: int, options: FileOptions, memory_mb: float = DEFAULT_MEMORY_MB
    ) -> None:
        self.width, self.options, self.limit = width, options, memory_mb * 2**20
        self.blocks: list[np.ndarray] = [np.empty((0, width))]
        self.rows = 0
        self.file: IO[bytes] | None = None

    def add(self, block: np.ndarray) -> None:
        self.blocks.append(np.ascontiguousarray(block, np.float64))
        self.rows += len(block)
        if self.rows * self.width * 8 > self.limit:
            # The file has no name, so it goes when the process does, however that ends.
            self.file = self.file or TemporaryFile(dir=self.options.scratch_folder())  # noqa: SIM115
            self.file.writelines(block.tobytes() for block in self.blocks)
            self.blocks.clear()

    def array(self) -> np.ndarray:
        if self.file is None:
            return np.concatenate(self.blocks)
        with self.file as file:
            file.flush()
            return np.memmap(file, np.float64, "r", shape=(self.rows, self.width))
