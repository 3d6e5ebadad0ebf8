import re
from pathlib import Path


def test_the_example_of_the_api_page_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["procedure"].verdict == "pass"
    assert 2.1 < names["sets"].upper[0, 0] < 2.4


def test_the_example_of_the_measurement_page_runs():
    page = (Path(__file__).parents[2] / "docs" / "measurement.md").read_text("utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert 8.8 < names["limit"].observed < 9
    assert 5.15 < names["excess"].sigma < 5.17
