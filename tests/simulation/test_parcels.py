import sys

import numpy as np
import pytest

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.simulation.calling import Caller
from lf2i_lightning.simulation.dependencies import own_modules
from lf2i_lightning.simulation.loading import NamedFunction
from lf2i_lightning.simulation.parcels import Unpacked, pack

THETA = np.linspace(0, 1, 10)[:, None]
FILES = {
    "my_helper.py": """
import functools, threading, numpy, my_cycle
rng, LOCK, SCALE = numpy.random.default_rng(), threading.Lock(), 1
TABLE = numpy.loadtxt(__file__ + ".txt")
def scaled(x): return SCALE * x
@functools.lru_cache(8)
def factorial(n): return n and n * factorial(n - 1) or 1
""",
    "my_helper.py.txt": "3",
    "my_cycle.py": "import my_helper\nONE = 1",
    "my_package/__init__.py": "",
    "my_package/outer.py": "def two():\n  from . import inner\n  return inner.TWO",
    "my_package/inner.py": "TWO = 2",
    "my_folder/part.py": "FIVE = 5",
}
SOURCES = [
    "from my_helper import TABLE\nsimulate = lambda theta: theta * TABLE",
    "import my_helper\nsimulate = lambda theta: my_helper.rng.normal(theta)",
    "def simulate(theta):\n  from my_helper import rng, my_cycle\n  return rng.normal(theta)",
    "import my_helper as h\ndef simulate(theta):\n  h.SCALE = theta[3]\n  return h.scaled(theta)",
    "from my_helper import *\ndef simulate(theta):\n  with LOCK: return theta * factorial(4)",
    "def simulate(theta):\n  import my_package.outer\n  return theta * my_package.outer.two()",
    "def simulate(theta):\n  from my_folder import part\n  return theta * part.FIVE",
    "from numpy.random import normal\nimport numpy\n"
    "simulate = lambda t: normal(t) * numpy.random.rand()",
    "from scipy.stats import norm\nimport numpy\n"
    "simulate = lambda t: norm.rvs(t) * numpy.random.rand()",
    "from numpy.random import default_rng\nclass Model:\n  z, a = default_rng(), default_rng()\n"
    "  def __call__(self, t): return self.z.normal(t) * self.a.random()\nsimulate = Model()",
    "import dataclasses, enum\nKind = enum.Enum('Kind', 'A B')\n@dataclasses.dataclass\n"
    "class Model:\n  kind: Kind\n"
    "  def run(self, t, rng): return rng.normal(t, self.kind.value)\n"
    "simulate = Model(Kind.B).run",
]


def forget():
    for name in [name for name in sys.modules if name.startswith(("my_", "_simulator_"))]:
        del sys.modules[name]


@pytest.fixture
def caller_of(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(source):
        for name, text in (FILES | {"my_sim.py": source}).items():
            (tmp_path / "own" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "own" / name).write_text(text)
        return Caller(NamedFunction(f"{tmp_path}/own/my_sim.py:simulate"), True, ["numpy"])

    forget()
    yield load
    forget()


@pytest.mark.parametrize("source", SOURCES)
def test_a_parcel_gives_the_same_output_without_the_users_files(caller_of, tmp_path, source):
    parcel = pack(caller := caller_of(source))
    expected = caller.run(THETA, 3, None).results[0]
    forget()
    (tmp_path / "own").rename(tmp_path / "gone")
    with Unpacked(parcel).in_use(["numpy"]) as there:
        assert np.array_equal(there.run(THETA, 3, None).results[0], expected)
    assert not [name for name in sys.modules if name.startswith("my_")]


def test_a_value_that_was_set_after_the_import_travels(caller_of):
    caller = caller_of("def simulate(theta):\n  import my_helper\n  return my_helper.scaled(theta)")
    first = Unpacked(pack(caller))
    sys.modules["my_helper"].SCALE = 7
    for scale, unpacked in [(7, Unpacked(pack(caller))), (1, first)]:
        with unpacked.in_use(["numpy"]) as there:
            assert np.array_equal(there.run(THETA, 0, None).results[0], scale * THETA)


def test_a_library_outside_site_packages_travels_by_name(caller_of, tmp_path):
    (record := tmp_path / "own/my_package-1.dist-info/RECORD").parent.mkdir(parents=True)
    record.write_text("my_package/__init__.py,,\n")
    caller = caller_of("import my_helper, my_package\nsimulate = lambda t: (my_helper, my_package)")
    assert {module.__name__ for module in own_modules(caller.function)} == {"my_helper", "my_cycle"}


def test_what_cannot_travel_is_named(caller_of):
    caller = caller_of("rows = (n for n in range(9))\nsimulate = lambda theta: theta * next(rows)")
    with pytest.raises(InputError, match=r"can't be sent.*generator.*inside the function"):
        pack(caller)
