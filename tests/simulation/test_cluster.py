"""On a real scheduler, whose workers are processes that start in an empty folder."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster

import lf2i_lightning as lf
from lf2i_lightning.app import evaluate
from lf2i_lightning.calibrators.chi_squared import ChiSquared
from lf2i_lightning.simulation import cluster
from tests.app.runs import answers, train
from tests.problems import LINE

THETA = np.linspace(0, 1, 300)[:, None]
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def empty_cluster():
    return LocalCluster(
        n_workers=0, protocol="tcp", scheduler_kwargs={"dashboard": False}, **ON_LOOPBACK
    )


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    with ExitStack() as stack:
        address = stack.enter_context(empty_cluster()).scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        command += ["--nthreads=1", "--no-dashboard", f"--local-directory={folder}"]
        command += [f"--{key.replace('_', '-')}={value}" for key, value in ON_LOOPBACK.items()]
        for _ in range(2):
            worker = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            stack.callback(stack.enter_context(worker).kill)
        stack.enter_context(cluster._connect(address)).wait_for_workers(2, timeout=300)
        yield address


class Logged:
    """Writes down the process of each row. The first call past `fatal` ends its process."""

    def __init__(self, folder, fatal=np.inf):
        self.log, self.died, self.fatal = folder / "log", folder / "died", fatal
        self.log.write_text("")

    def processes(self):
        return self.log.read_text().split()

    def __call__(self, theta, rng):
        if (theta > self.fatal).any() and not self.died.exists():
            self.died.touch()
            os._exit(1)
        with self.log.open("a") as file:
            file.write(f"{os.getpid()} " * len(theta))
        return rng.normal(theta)


def distance(x, theta):
    return (x - theta).square().sum(1)


distance.chi_squared_factor = 1


@pytest.mark.parametrize("batched", [True, False])
def test_the_pairs_are_those_of_one_machine(address, batched):
    kept, table = np.random.default_rng(0), np.arange(20_000.0)

    def draw(theta, rng):
        theta = theta.astype(float)  # which a tensor lacks
        if not batched and 0.4 < theta < 0.5:
            raise ArithmeticError("no convergence")
        return (
            rng.normal(theta) + kept.normal() + np.random.rand() + torch.rand(1).item() + table[9]
        )

    here = lf.Simulator(draw, batched)
    with Client(address, set_as_default=False) as client:
        there = lf.Simulator(draw, batched, scheduler=client if batched else address)
        for table[9] in (0, 5):
            assert np.array_equal(there(THETA, 4), here(THETA, 4), equal_nan=True)
    assert there.first_error == here.first_error


def test_named_columns_and_datasets_of_varying_size_come_back_whole(address, tmp_path):
    def draw(theta, rng):
        sizes = rng.poisson(1.5, len(theta))
        return {name: [rng.normal(size=size) for size in sizes] for name in ("mass", "angle")}

    here, there = lf.Simulator(draw), lf.Simulator(draw, cache=tmp_path, scheduler=address)
    expected, x = here(THETA, 0), there(THETA, 0)
    assert there.columns == ["mass", "angle"]
    assert np.array_equal(x.sizes, expected.sizes)
    assert np.array_equal(x.flat(), expected.flat())


@pytest.mark.parametrize("batched", [True, False])
def test_an_interrupted_run_resumes_here_or_there(address, tmp_path, monkeypatch, batched):
    function, theta, receive = Logged(tmp_path), THETA.repeat(3, 0), cluster.Cluster._receive
    monkeypatch.setattr(cluster, "_MOST_CALLS", 100)

    def interrupt(self, job, *answer):
        receive(self, job, *answer)
        if job.path and job.theta[0] > 0.7:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cluster.Cluster, "_receive", interrupt)
        lf.Simulator(function, batched, cache=tmp_path, scheduler=address)(theta, 0)
    resumed = lf.Simulator(function, batched, cache=tmp_path, scheduler=address)(theta, 0)
    assert str(os.getpid()) not in function.processes()
    assert len(function.processes()) < 1.8 * len(theta)
    function.log.write_text("")
    assert np.array_equal(lf.Simulator(function, batched, cache=tmp_path)(theta, 0), resumed)
    assert len(function.processes()) < 0.25 * len(theta)
    assert np.array_equal(lf.Simulator(function, batched)(theta, 0), resumed)


def test_toys_and_the_calibrators_simulations_go_there_too(address, tmp_path):
    function, results = Logged(tmp_path), []
    for scheduler in (None, address):
        function.log.write_text("")
        options = {"simulator": lf.Simulator(function, scheduler=scheduler), "budget": 1500}
        procedure = lf.calibrate(distance, LINE, calibrator=ChiSquared(), **options)
        results.append((procedure.check.pairs, procedure.measure([1.0], **options).p_value([0.0])))
    assert results[0] == results[1]
    assert len(function.processes()) > 2000
    assert str(os.getpid()) not in function.processes()


def test_the_commands_need_no_file_on_the_workers(address, folder, capsys):
    Path("my_noise.py").write_text("import numpy\nSD = numpy.loadtxt('sd.txt')")
    Path("sd.txt").write_text("0.5")
    Path("my_sim.py").write_text(
        "import os, my_noise\ndef simulate(theta, rng):\n"
        "    assert os.path.exists('sd.txt') == os.path.exists(__file__ + '.here')\n"
        "    return rng.normal(theta, my_noise.SD)"
    )
    task = ["task=function", "task.function=my_sim.py:simulate", "task.bounds={mu:[-8,8]}"]
    task += ["optimizer.steps=10", "measured_sets=2"]
    train(*task, "run_dir=there", f"task.scheduler={address}")
    Path("my_sim.py.here").touch()
    train(*task, "run_dir=here")
    assert np.array_equal(answers("here"), answers("there"))
    train(*task, "run_dir=there")
    assert "already holds this run" in capsys.readouterr().out
    # A run's files don't choose where we connect: the workers would fail the assertion now.
    asked = ["run=there", "+task.function=my_sim.py:simulate", "measurement=interval"]
    asked += ["measurement.observation=[1]", "measurement.budget=200"]
    for more, words in [([], "budget"), ([f"+task.scheduler={address}"], "on a worker")]:
        with pytest.raises(SystemExit):
            evaluate.main([*asked, *more])
        assert words in capsys.readouterr().err


def test_faults_on_a_worker_get_one_clear_line(address, tmp_path, monkeypatch):
    def counted(theta, calls=[0]):  # noqa: B006
        calls[0] += 1
        return np.random.default_rng(calls[0]).normal(theta)

    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/my_library.py").write_text("def simulate(theta): return theta")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    for function, batched, words in [
        (lambda theta: np.loadtxt("table.txt"), True, "table.txt.*none of your data files"),
        (lambda theta: np.loadtxt("table.txt"), False, "table.txt.*no row succeeded"),
        (counted, True, "every worker would repeat"),
        (__import__("my_library").simulate, True, "can't load.*my_library"),
    ]:
        with pytest.raises(lf.InputError, match=words):
            lf.Simulator(function, batched, scheduler=address)(THETA, 0)
    del sys.modules["my_library"]


def test_a_lost_worker_loses_nothing(address, tmp_path):
    function = Logged(tmp_path, fatal=0.6)
    function.table = np.arange(20_000.0)  # too large to go with each task
    x = lf.Simulator(function, False, scheduler=address)(THETA, 0)
    assert function.died.exists()
    assert np.array_equal(x, lf.Simulator(function, False)(THETA, 0))


@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_scheduler_is_an_error_before_any_work(folder, monkeypatch, capsys, listens):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        if not listens:
            silent.close()
        with pytest.raises(SystemExit):
            train(f"+task.scheduler={address}")
    (line,) = capsys.readouterr().err.splitlines()
    assert f"No Dask scheduler answers at {address}" in line
    assert not list(folder.iterdir())


def test_a_scheduler_that_goes_away_stops_the_run():
    with (
        empty_cluster() as empty,
        Client(empty.scheduler_address, set_as_default=False, timeout=0.5) as client,
    ):
        (stop := threading.Timer(0.5, empty.close)).start()
        with pytest.raises(lf.RunError, match="was lost"):
            lf.Simulator(abs, scheduler=client)(THETA, 0)
        stop.join()


@pytest.mark.parametrize("scheduler", ["", 8786, True])
def test_what_is_no_address_is_refused(scheduler):
    with pytest.raises(lf.InputError, match="scheduler must be"):
        lf.Simulator(abs, scheduler=scheduler)
