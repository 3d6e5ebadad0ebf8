import re
from pathlib import Path


def test_the_example_of_the_api_page_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["procedure"].verdict == "pass"
    assert 2.1 < names["sets"].upper[0, 0] < 2.4
