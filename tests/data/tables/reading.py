"""Whole columns of a file, for comparing with what was written."""

import numpy as np

from lf2i_lightning.data.tables.files import Files
from lf2i_lightning.data.tables.options import FileOptions


def read(paths, numbers, texts=(), **options):
    paths = paths if isinstance(paths, list) else [paths]
    with Files(paths, FileOptions(**options), [*numbers, *texts]) as files:
        chunks = list(files.chunks([*numbers, *texts]))
        assert files.count(numbers) == sum(map(len, chunks))
    return {name: np.concatenate([chunk.numbers(name) for chunk in chunks]) for name in numbers} | {
        name: [text for chunk in chunks for text in chunk.texts(name).to_pylist()] for name in texts
    }
