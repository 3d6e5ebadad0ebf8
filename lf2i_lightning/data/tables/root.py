"""ROOT's TTree and RNTuple."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from lf2i_lightning.data.tables.base import SlicedTable

_TABLES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


class Root(SlicedTable):
    def open(self, source: Path, stack: ExitStack) -> None:
        uproot, self.awkward = self.library("uproot", "root"), self.library("awkward", "root")
        # As a Path, a name with a colon is still a local file.
        file = stack.enter_context(uproot.open(source.absolute(), array_cache=None))
        trees = {
            name: file[name]
            for name, kind in file.classnames(cycle=False).items()
            if kind in _TABLES
        }
        self.tree = trees[self.choose({name: tree.keys() for name, tree in trees.items()}, "tree")]
        # Objects are left out, and their members are columns.
        self.branches = [name for name in self.tree.keys() if not self.tree[name].keys()]  # noqa: SIM118
        self.names = list(self.branches)

    def count(self, columns: Sequence[int]) -> int:
        return self.tree.num_entries

    def read(self, column: int, rows: slice) -> pa.Array:
        branch = self.tree[self.branches[column]]
        values = branch.array(entry_start=rows.start, entry_stop=rows.stop)
        return self.awkward.to_arrow(values, extensionarray=False)
