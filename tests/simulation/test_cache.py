import functools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from lf2i_lightning.core.errors import InputError, RunError
from lf2i_lightning.simulation.dependencies import fingerprint
from lf2i_lightning.simulation.journal import open_journal
from lf2i_lightning.simulation.loading import NamedFunction
from lf2i_lightning.simulation.simulator import Simulator

THETA = np.linspace(0, 1, 200)[:, None]
MANY = np.random.default_rng(0).random((4000, 1))


class Logged:
    """A simulator that writes down its rows, and is interrupted once the log has `stop` of them."""

    def __init__(self, folder):
        self.log, self.stop = folder / "log", folder / "stop"
        self.log.write_text("")

    def rows(self):
        return len(self.log.read_text())

    def __call__(self, theta, rng):
        if self.stop.exists() and self.rows() >= int(self.stop.read_text()):
            raise KeyboardInterrupt
        with self.log.open("a") as file:
            file.write("." * len(theta))
        return rng.normal(theta)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the user's files as a new process would find them, and loads `simulate`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(source, helper="SCALE = 1"):
        monkeypatch.delitem(sys.modules, "my_helper", raising=False)
        (tmp_path / "my_helper.py").write_text(helper)
        (tmp_path / "my_sim.py").write_text(source)
        return NamedFunction(f"{tmp_path}/my_sim.py:simulate")

    yield load
    sys.modules.pop("my_helper", None)


@pytest.mark.parametrize("batched", [True, False])
def test_an_interrupted_run_loses_no_finished_simulation(tmp_path, batched):
    function = Logged(tmp_path)
    function.stop.write_text("3000")
    with pytest.raises(KeyboardInterrupt):
        Simulator(function, batched, cache=tmp_path)(MANY, 3)
    assert 3000 <= function.rows() < 3100
    function.stop.unlink()
    resumed = Simulator(function, batched, cache=tmp_path)(MANY, 3)
    assert function.rows() < 1.06 * len(MANY)
    assert np.array_equal(resumed, Simulator(function, batched)(MANY, 3))


def test_only_the_same_seed_and_theta_are_read_back(tmp_path):
    function = Logged(tmp_path)
    for theta, seed, new in [(MANY, 0, 1), (MANY, 0, 0), (MANY, 1, 1), (-MANY, 1, 1)]:
        function.log.write_text("")
        Simulator(function, cache=tmp_path)(theta, seed)
        assert 0 < function.rows() / len(MANY) - new < 0.11


def test_jobs_at_the_same_time_share_the_work(tmp_path):
    function = Logged(tmp_path)
    jobs = [Simulator(function, arrays="numpy", cache=tmp_path) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda job: job(MANY, 0), jobs)
    assert np.array_equal(first, second)
    assert function.rows() < 1.06 * len(MANY)


HIDDEN = {
    "file": "__import__('numpy').loadtxt(__file__ + '.txt')",
    "variable": "float(__import__('os').environ['MY_SCALE'])",
    "import": "__import__('importlib').import_module('my_helper').SCALE",
}


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("hidden", HIDDEN)
def test_what_no_reading_of_the_code_finds_is_caught_by_behaviour(
    write, tmp_path, monkeypatch, hidden, batched
):
    source = f"def simulate(theta, rng): return rng.normal(theta, {HIDDEN[hidden]})"
    for scale in (1, 2, 1):
        (tmp_path / "my_sim.py.txt").write_text(str(scale))
        monkeypatch.setenv("MY_SCALE", str(scale))
        function = write(source, helper=f"SCALE = {scale}")
        cached = Simulator(function, batched, cache=tmp_path)
        assert np.array_equal(cached(THETA, 0), Simulator(function, batched)(THETA, 0))
    assert len(list(cached.folder.glob("version-*"))) == 2


@pytest.mark.parametrize("batched", [True, False])
def test_a_change_in_a_small_part_of_the_space_is_caught(tmp_path, monkeypatch, batched):
    def function(theta):
        return theta + float(os.getenv("MY_SHIFT")) * (abs(theta - 0.33) < 0.06)

    for shift in "01":
        monkeypatch.setenv("MY_SHIFT", shift)
        assert np.array_equal(Simulator(function, batched, cache=tmp_path)(MANY, 0), function(MANY))


def test_a_value_that_changes_between_calls_gives_new_pairs_or_stops_a_job(tmp_path):
    scale = [1]
    simulator = Simulator(lambda theta: scale[0] * theta, cache=tmp_path)
    job = simulator.steady()
    assert np.array_equal(job(THETA, 0), THETA)
    for value, seed in [(1, 0), (2, 1), (3, 0), (1, 1), (2, 2)]:
        scale[0] = value
        assert np.array_equal(simulator(THETA, seed), scale[0] * THETA)
    with pytest.raises(RunError, match="changed while"):
        job(THETA, 5)


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("later", ["1", "2"])
def test_pairs_of_two_versions_are_never_served_together(tmp_path, monkeypatch, killed, later):
    def function(theta):
        if os.getenv("MY_EDIT") and 0.5 < theta[0] < 0.99:
            if killed and theta[0] > 0.6:
                raise KeyboardInterrupt
            time.sleep(0.02)  # a tick of the file system's clock
            monkeypatch.setenv("MY_SCALE", "2")
        return float(os.getenv("MY_SCALE")) * theta

    monkeypatch.setenv("MY_SCALE", "1")
    simulator, next_time = (Simulator(function, cache=tmp_path) for _ in range(2))
    monkeypatch.setenv("MY_EDIT", "yes")
    with pytest.raises(KeyboardInterrupt if killed else RunError):
        simulator(THETA, 0)
    monkeypatch.delenv("MY_EDIT")
    monkeypatch.setenv("MY_SCALE", later)
    assert np.array_equal(next_time(THETA, 0), float(later) * THETA)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_another_machines_rounding_is_no_change(tmp_path, monkeypatch, kind):
    def function(theta, rng):
        x = rng.normal(theta).astype(kind)
        return x + int(os.getenv("MY_STEPS")) * np.spacing(x)

    for steps, versions in [("0", 1), ("2", 1), ("1000", 2)]:
        monkeypatch.setenv("MY_STEPS", steps)
        (simulator := Simulator(function, cache=tmp_path))(THETA, 0)
        assert len(list(simulator.folder.glob("version-*"))) == versions


def test_an_irreproducible_simulator_is_shared_only_when_vouched_for(tmp_path, caplog):
    def draw(resume_in=None, **options):
        simulator = Simulator(
            lambda t: np.random.default_rng().normal(t), cache=tmp_path, **options
        )
        return simulator.steady(resume_in and tmp_path / resume_in)(THETA, 0)

    assert (draw() != draw()).all()
    assert "trust_cache" in caplog.text
    assert (draw("a") == draw("a")).all()
    assert (draw("a") != draw("b")).all()
    assert (draw("a", trust_cache=True) == draw("b", trust_cache=True)).all()


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:-3] + b"\1\2\3"])
def test_a_damaged_record_is_dropped_and_those_before_it_kept(tmp_path, damage):
    path = tmp_path / "a.block"
    with open_journal(path) as journal:
        journal.add(0, np.zeros(2))
        journal.add(1, np.ones(2))
    path.write_bytes(damage(path.read_bytes()))
    with open_journal(path) as journal:
        assert list(journal.results) == [0]
        journal.add(1, np.ones(2))
    with open_journal(path) as journal:
        assert [result.tolist() for result in journal.results.values()] == [[0, 0], [1, 1]]


def test_a_row_that_raised_is_tried_again(tmp_path):
    def needs_file(theta):
        return float((tmp_path / "table").read_text()) if theta > 0.5 else 0

    assert np.isnan(Simulator(needs_file, False, cache=tmp_path)(THETA, 0)).sum() == 100
    (tmp_path / "table").write_text("1")
    assert Simulator(needs_file, False, cache=tmp_path)(THETA, 0).sum() == 100


SOURCES = [
    "def simulate(theta): return theta * 1",
    "def simulate(theta, scale=1): return theta * scale",
    "SCALE = 1\ndef simulate(theta): return theta * SCALE",
    "import numpy\nW = {'w': numpy.full(5000, 1)}\nsimulate = lambda theta: theta * W['w'][9]",
    "def inner(): return 1\ndef simulate(theta): return [row * inner() for row in theta]",
    "import my_helper\ndef simulate(theta): return theta * my_helper.SCALE",
    "from my_helper import SCALE\ndef simulate(theta): return theta * SCALE",
    "def simulate(theta):\n  import my_helper\n  return theta * my_helper.SCALE",
    "class Model:\n  def __call__(self, theta): return theta * 1\nsimulate = Model()",
    "import torch\n@torch.no_grad()\ndef simulate(theta): return theta * 1",
    "import functools\n@functools.cache\ndef f(): return 1\nsimulate = lambda theta: theta * f()",
    "import dataclasses\n@dataclasses.dataclass\nclass Model:\n  scale: int\n"
    "  def run(self, theta): return theta * self.scale\nsimulate = Model(1).run",
]


@pytest.mark.parametrize("source", SOURCES)
def test_a_changed_function_never_reads_a_stale_cache(write, tmp_path, source):
    first = Simulator(write(source), cache=tmp_path)
    assert np.array_equal(first(THETA, 0), THETA)
    assert Simulator(write("# A comment.\n" + source), cache=tmp_path).folder == first.folder
    changed = write(source.replace("1", "2"), helper="SCALE = 2")
    assert np.array_equal(Simulator(changed, cache=tmp_path)(THETA, 0), 2 * THETA)


def test_the_fingerprint_sees_closures_options_and_weights():
    def scaled(scale):
        lock = threading.Lock()
        return lambda theta: (lock, theta * scale)

    assert fingerprint(scaled(1)) == fingerprint(scaled(1)) != fingerprint(scaled(2))
    assert fingerprint(functools.partial(pow, exp=2)) != fingerprint(functools.partial(pow, exp=3))
    network = torch.nn.Linear(2, 2)
    before = fingerprint(network)
    network.weight.data[0, 0] += 1e-6
    assert fingerprint(network) != before


def test_workers_run_the_code_that_was_loaded_here(write, tmp_path):
    source = "import my_helper\ndef simulate(theta): return theta * 3 * my_helper.SCALE"
    for scale in (1, 2):
        function = write(source, helper=f"SCALE = {scale}")
        (tmp_path / "my_sim.py").write_text(source.replace("3", "4"))
        assert np.array_equal(Simulator(function, workers=2)(THETA, 0), THETA * 3 * scale)


def test_a_function_that_cannot_be_loaded_is_named(write):
    for address, message in [
        ("my_sim.py", "my_file.py:name"),
        ("absent.py:simulate", "no file"),
        ("absent_package:simulate", "ModuleNotFoundError"),
    ]:
        with pytest.raises(InputError, match=message):
            NamedFunction(address)
    with pytest.raises(InputError, match=r"no function 'simulate'; it has \['run'\]"):
        write("def run(theta): pass")
    with pytest.raises(InputError, match=r"SyntaxError.*line 1"):
        write("def simulate(theta:")
