import pytest

from lf2i_lightning.report import run
from tests.app.runs import write_bare_report


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder to type commands in, where training draws no figures."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "write_report", write_bare_report)
    return tmp_path
