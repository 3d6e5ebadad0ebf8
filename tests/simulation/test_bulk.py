"""Wide x, with the bounds on memory scaled down."""

import shutil
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.core.events import Events
from lf2i_lightning.data.simulated import Simulated
from lf2i_lightning.diagnostics.diagnosis import diagnose
from lf2i_lightning.simulation import journal
from lf2i_lightning.statistics.summaries import StoredParts
from lf2i_lightning.tasks.function import FunctionTask
from tests.problems import LINE

WIDTH = 600
SMALL = {"calibration": 100, "diagnostics": 100}


@pytest.fixture
def little_memory(monkeypatch):
    for module in (
        "simulation.bulk",
        "statistics.summaries",
        "calibrators.problem",
        "inference.splits",
    ):
        monkeypatch.setattr(f"lf2i_lightning.{module}.MAX_IN_MEMORY", 100 * WIDTH)
    for name in ("simulation.bulk.VALUES_AT_ONCE", "statistics.summaries._VALUES_PER_CHUNK"):
        monkeypatch.setattr(f"lf2i_lightning.{name}", 100 * WIDTH)


def spectrum(theta, rng):
    return np.asarray(theta) + rng.standard_normal((len(theta), WIDTH))


def pull(x, theta):
    return WIDTH * (x.mean(1) - theta[:, 0]).square()


pull.chi_squared_factor = 1


def test_a_large_split_is_never_in_memory_and_keeps_its_pairs_together(little_memory):
    def fragile(theta, rng):
        return np.where(np.asarray(theta) > 8, np.nan, spectrum(theta, rng))

    source = Simulated(FunctionTask(fragile, LINE.bounds), train=2000, **SMALL)
    tracemalloc.start()
    pairs = source.training()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * 8 * WIDTH * 2000
    noise = pairs.x[np.arange(len(pairs))] - pairs.theta
    assert 1700 < len(pairs) == len(np.unique(noise[:, 0].round(10)))
    assert noise.std() == pytest.approx(1, abs=0.01)


def test_datasets_of_varying_size_go_to_disk_too(little_memory):
    def events(theta, rng):
        return [np.full((rng.poisson(300), 2), float(mu)) for (mu,) in theta]

    pairs = Simulated(FunctionTask(events, LINE.bounds), train=300, **SMALL).training()
    assert isinstance(pairs.x, Events) and not isinstance(pairs.x.values, np.ndarray)
    some = pairs.take(np.array([299, 0, 150]))
    assert np.array_equal(some.x.flat()[:, 1], some.theta.repeat(some.x.sizes))


def test_a_callable_gives_the_same_answers_with_its_summaries_on_disk(request):
    theta = np.linspace(-10, 10, 450)[:, None]
    x = spectrum(theta, np.random.default_rng(0))
    x[7] = np.nan

    def answers():
        procedure = lf.calibrate(pull, LINE, theta=theta, x=x, calibrator=ChiSquared())
        observed = procedure.observe(x)
        sets = procedure.confidence_sets(observed.take(np.array([449, 7, 3])), 0.9)
        found = diagnose(procedure, lf.Pairs(theta, x), [0.9], sets=2).metrics()["levels"]
        values = procedure.p_value(observed, theta), sets.upper, sets.flag_bits
        return type(observed.parts), found, [np.array(each) for each in values]

    in_memory = answers()
    request.getfixturevalue("little_memory")
    on_disk = answers()
    assert (in_memory[0], on_disk[0]) == (list, StoredParts)
    np.testing.assert_equal(on_disk[1:], in_memory[1:])


def test_work_that_cannot_fit_is_refused_with_the_figure(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2e8))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10**9))
    wide = FunctionTask(spectrum, LINE.bounds)
    narrow = FunctionTask(lambda theta, rng: spectrum(theta, rng)[:, :497], LINE.bounds)
    for work, words in [
        (lambda: Simulated(wide, train=10**6), r"4.8 GB in .* 0.2 GB free: set TMPDIR"),
        (lambda: Simulated(wide, n=[1, 3]), r"1.3 GB of memory"),
        (lambda: Simulated(narrow, train=100, calibration=10**6), r"8.0 GB of memory.* 1.0 GB"),
        (lambda: lf.calibrate(pull, LINE, simulator=spectrum, budget=10**6), r"0.7 GB in "),
        (lambda: lf.Simulator(spectrum)(np.zeros((10**6, 1))), r"4.8 GB of memory"),
    ]:
        with pytest.raises(lf.InputError, match=words):
            work()


@pytest.mark.parametrize(
    ("seconds", "is_seeded", "is_kept"), [(0, True, False), (60, True, True), (0, False, True)]
)
def test_the_cache_keeps_wide_output_only_if_it_is_slow_or_cannot_be_made_again(
    tmp_path, monkeypatch, seconds, is_seeded, is_kept
):
    add = journal.Journal.add
    monkeypatch.setattr(
        journal.Journal,
        "add",
        lambda self, number, x, *took: add(self, number, x, *[seconds] * len(took)),
    )

    def counts(theta, rng):
        return (rng if is_seeded else np.random.default_rng()).poisson(5, (len(theta), 2000))

    first, again = (
        lf.Simulator(counts, cache=tmp_path, trust_cache=True)(np.zeros((200, 1)), 0) for _ in "ab"
    )
    assert first.tobytes() == again.tobytes()
    size = sum(path.stat().st_size for path in tmp_path.rglob("*.block"))
    assert size / first.size == pytest.approx(int(is_kept), abs=0.1)
