from tests.manual import blocks


def test_the_example_of_the_api_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("api.md")[0], names)
    assert names["procedure"].verdict == "pass"
    assert 2.1 < names["sets"].upper[0, 0] < 2.4


def test_the_example_of_the_measurement_page_runs():
    names = {}
    exec(blocks("measurement.md#from-python")[0], names)
    assert 8.8 < names["limit"].observed < 9
    assert 5.15 < names["excess"].sigma < 5.17
