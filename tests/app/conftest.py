import pytest
from matplotlib.figure import Figure

from lf2i_lightning.report import run, sweep
from tests.app.runs import train, write_bare_report


@pytest.fixture
def typed_in(tmp_path, monkeypatch):
    """An empty folder in which commands are typed."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def quick(typed_in, monkeypatch):
    """The same, for runs that draw no figures."""
    monkeypatch.setattr(run, "write_report", write_bare_report)
    for name in ("_against", "_over_parameters"):
        monkeypatch.setattr(sweep, name, lambda *args, **kwargs: Figure((0.1, 0.1)))
    return typed_in


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A finished tiny run, to compare others with."""
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(run, "write_report", write_bare_report)
        train("run_dir=run")
    return folder / "run"


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail, and gives its one line."""

    def refused(*overrides, command=train):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            command(*overrides)
        assert stop.value.code == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith("error: ")
        return line

    return refused
