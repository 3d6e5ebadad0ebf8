import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lf2i_lightning.core.errors import InputError
from lf2i_lightning.core.space import Space
from lf2i_lightning.simulation.failures import Failures, failed_rows
from lf2i_lightning.simulation.simulator import Simulator, simulate

THETA = np.linspace(0, 1, 400).reshape(200, 2)


def noise_sources():
    """Functions of θ alone, each with its noise from another kind of generator."""
    kept, legacy = np.random.default_rng(5), np.random.RandomState(5)
    python, tensor = random.Random(5), torch.Generator()
    sequence, bits = np.random.SeedSequence(5), np.random.PCG64(5)
    return {
        "sequence": lambda theta: np.random.default_rng(*sequence.spawn(1)).random(theta.shape),
        "spawned": lambda theta: kept.spawn(1)[0].normal(size=theta.shape),
        "bits": lambda theta: np.random.Generator(bits).normal(size=theta.shape),
        "torch": lambda theta: torch.randn_like(theta),
        "numpy": lambda theta: np.random.normal(size=theta.shape),
        "python": lambda theta: [[random.random()] for _ in theta],
        "argument": lambda theta, rng: rng.normal(size=theta.shape),
        "kept": lambda theta: kept.normal(size=theta.shape),
        "kept legacy": lambda theta: legacy.normal(size=theta.shape),
        "kept python": lambda theta: [[python.random()] for _ in theta],
        "kept torch": lambda theta: torch.randn(theta.shape, generator=tensor, dtype=theta.dtype),
    }


@pytest.mark.parametrize("batched", [True, False])
@pytest.mark.parametrize("source", noise_sources())
def test_the_seed_fixes_the_noise_and_no_noise_repeats(source, batched):
    simulator = Simulator(noise_sources()[source], batched=batched)
    x = simulator(THETA, seed=1)
    assert np.array_equal(x, simulator(THETA, seed=1))
    both = np.concatenate([x, simulator(THETA, seed=2)])
    assert len(np.unique(both)) == both.size


def test_the_generators_of_one_call_are_independent():
    def draw(theta, rng):
        count = len(theta)
        words = [random.random() for _ in theta]
        return np.column_stack([torch.rand(count), np.random.rand(count), rng.random(count), words])

    x = np.vstack([Simulator(draw)(THETA[:2], seed) for seed in range(300)])
    assert abs(np.corrcoef(x.T) - np.eye(4)).max() < 0.15


def test_the_users_generators_are_left_as_they_were():
    kept = np.random.default_rng(3)
    np.random.seed(3)
    torch.manual_seed(3)
    simulate(lambda theta: theta + torch.rand(1) + np.random.rand() + kept.random(), THETA, 0)
    assert kept.random() == np.random.default_rng(3).random()
    assert kept.spawn(1)[0].random() == np.random.default_rng(3).spawn(1)[0].random()
    assert np.random.rand() == np.random.RandomState(3).rand()
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(3))


def test_any_number_of_workers_gives_the_same_pairs(tmp_path):
    kept, buffer = np.random.default_rng(0), np.zeros((200, 2))

    def draw(theta, rng):
        (tmp_path / str(os.getpid())).touch()
        noise = rng.normal() + np.random.rand() + kept.normal() + kept.spawn(1)[0].normal()
        reused = buffer[: len(theta)] if theta.ndim == 2 else buffer[0]
        reused[:] = theta + torch.randn_like(theta) + noise
        return reused

    for batched in (True, False):
        alone, shared = (
            Simulator(draw, batched, workers=n)(THETA.repeat(20, 0), 4) for n in (1, 2)
        )
        assert np.array_equal(alone, shared)
    assert len(list(tmp_path.iterdir())) > 1


def test_a_state_that_every_worker_would_repeat_is_refused():
    def counted(theta, calls=[0]):  # noqa: B006
        calls[0] += 1
        return np.random.default_rng(calls[0]).normal(theta)

    with pytest.raises(InputError, match="every worker"):
        Simulator(counted, workers=2)(THETA, 0)


@pytest.mark.parametrize("source", ["numpy", "torch", "kept", "sequence"])
def test_threads_get_the_noise_of_their_own_seeds(source):
    noise = noise_sources()[source]
    simulator = Simulator(lambda theta: time.sleep(0.001) or noise(theta))
    alone = [simulator(THETA, seed) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert np.array_equal(list(pool.map(simulator, [THETA] * 3, range(3))), alone)
        unseeded = np.array(list(pool.map(simulator, [THETA] * 6)))
    assert len(np.unique(unseeded)) == unseeded.size


@pytest.mark.parametrize(
    "function",
    [
        lambda theta: 2 * theta.clone(),
        lambda theta: 2 * theta.astype(float),
        lambda theta: theta @ (2 * torch.eye(2)),
        lambda theta: theta + np.asarray(theta),
        lambda theta: (2 * theta).tolist(),
        lambda theta: theta.mul_(2),
    ],
)
@pytest.mark.parametrize("batched", [True, False])
def test_each_function_gets_arrays_that_it_accepts(function, batched):
    theta = THETA.copy()
    x = Simulator(function, batched)(theta, 0)
    assert x.dtype == np.float64
    assert np.allclose(x, 2 * THETA)
    assert np.array_equal(theta, THETA)


def test_the_kind_of_array_is_found_once():
    given_kinds = []

    def numpy_only(theta):
        given_kinds.append(type(theta))
        return theta.astype(float)

    simulator = Simulator(numpy_only)
    simulator(THETA, 0)
    simulator(THETA, 1)
    assert given_kinds.count(torch.Tensor) == 1


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 300), st.sampled_from([None, 1, 3]), st.integers(1, 100))
def test_each_row_is_simulated_once_and_in_place(count, n, block):
    sizes = []

    def echo(theta):
        sizes.append(len(theta))
        return theta

    theta = np.arange(count, dtype=float)[:, None]
    x = simulate(Simulator(echo, block=block), theta, 0, n)
    assert np.array_equal(x, theta if n is None else np.repeat(theta[:, None], n, 1))
    assert sum(sizes) == count * (n or 1)
    assert max(sizes) <= block


def test_a_function_may_reuse_its_output_array():
    buffer = np.zeros(2)

    def fill(theta):
        buffer[:] = theta
        return buffer

    assert np.array_equal(Simulator(fill, batched=False, arrays="numpy")(THETA, 0), THETA)


@pytest.mark.parametrize("failure", ["raise", None, np.nan, [np.inf, 0]])
def test_failed_rows_keep_their_place_and_are_counted_by_region(failure):
    def fragile(theta):
        if theta[0] >= 0.2:
            return theta.astype(float)
        if failure == "raise":
            raise ArithmeticError("no convergence")
        return failure

    simulator = Simulator(fragile, batched=False)
    simulator.failures = Failures(Space({"a": (0, 1), "b": (-10, 10)}))
    x = simulator(THETA, 0)
    assert np.array_equal(failed_rows(x), THETA[:, 0] < 0.2)
    assert np.array_equal(x[40:], THETA[40:])
    counts = simulator.failures.as_dict()
    assert (counts["rows"], counts["failed"]) == (200, 40)
    assert counts["failed_by_region"][0] == {"region": "a in [0, 0.2]", "rows": 40, "failed": 40}
    assert ("no convergence" in str(simulator.first_error)) == (failure == "raise")


def test_nan_in_a_declared_column_is_no_failure():
    x = np.array([[1, np.nan], [np.nan, 1], [1, np.inf], [np.nan, np.nan]])
    assert failed_rows(x, missing=[1]).tolist() == [False, True, True, True]
    assert failed_rows(x, missing=[0, 1]).tolist() == [False, False, True, True]


def test_a_broken_one_row_function_stops_the_run_early():
    calls = []

    def broken(theta):
        calls.append(theta)
        raise KeyError("table")

    with pytest.raises(InputError, match="KeyError: 'table', and no row succeeded"):
        Simulator(broken, batched=False, arrays="numpy")(np.zeros((100_000, 1)), 0)
    assert len(calls) < 300


@pytest.mark.parametrize(
    ("function", "batched", "message"),
    [
        (lambda theta: theta.T, True, r"shape \(2, 7\).*must return \(7, \.\.\.\)"),
        (lambda theta: theta[0], True, "task.batched=false"),
        (lambda theta: None, True, "returned nothing"),
        (lambda theta: 1 / 0, True, "ZeroDivisionError.*one row at a time"),
        (lambda theta: {"x": "text"}, True, "regular array of numbers"),
        (lambda theta: {"x": theta, "y": 1.0}, True, r"x shape \(7, 2\), y shape \(\)"),
        (lambda theta: np.zeros((len(theta), len(theta))), True, "all must have one shape"),
        (lambda theta: np.zeros((2, 1 + int(theta[0] > 0.5))), False, "all must have one shape"),
    ],
)
def test_wrong_outputs_get_one_clear_line(function, batched, message):
    with pytest.raises(InputError, match=message) as caught:
        Simulator(function, batched)(THETA, 0)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [{"workers": 0}, {"workers": 1.5}, {"arrays": "jax"}, {"batched": "no"}, {"block": 0}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Simulator(abs, **options)
