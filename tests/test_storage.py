import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lf2i_lightning as lf
from lf2i_lightning import storage
from lf2i_lightning.estimators.predictor import Predictor
from tests.problems import shrunk


@pytest.fixture
def saved(line, tmp_path):
    line.save(tmp_path)
    return tmp_path


def test_own_code_is_asked_for_and_recognised(saved):
    with pytest.raises(ValueError, match=r"statistic=\.\.\."):
        lf.load(saved)
    with pytest.raises(ValueError, match="does not reproduce"):
        lf.load(saved, statistic=lambda x, theta: 1.05 * shrunk(x, theta))
    assert lf.load(saved, statistic=shrunk).verdict == "pass"


def test_a_saved_procedure_is_not_overwritten_unasked(line, saved):
    with pytest.raises(ValueError, match="overwrite"):
        line.save(saved)


@pytest.mark.parametrize("name", ["procedure.json", "procedure.safetensors"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data.replace(b"1", b"0", 9), lambda data: b""]
)
def test_a_truncated_or_altered_file_is_refused(saved, name, damage):
    (saved / name).write_bytes(damage((saved / name).read_bytes()))
    with pytest.raises(ValueError, match="truncated or altered"):
        lf.load(saved, statistic=shrunk)


def test_a_newer_format_is_refused(saved):
    manifest = json.loads((saved / "procedure.json").read_text())
    (saved / "procedure.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(ValueError, match="upgrade"):
        lf.load(saved, statistic=shrunk)


def test_a_file_cannot_name_code_to_run(saved):
    tree = {"class": "subprocess.Popen", "number": 0, "arguments": {"args": "false"}}
    digest = storage._digest(tree, (saved / "procedure.safetensors").read_bytes())
    (saved / "procedure.json").write_text(
        json.dumps({"format": 1, "sha256": digest, "object": tree})
    )
    with pytest.raises(ValueError, match="unknown"):
        lf.load(saved)


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(
    st.recursive(
        plain,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(plain, inner),
        max_leaves=8,
    )
)
def test_plain_values_come_back_as_they_were(tmp_path_factory, value):
    folder = tmp_path_factory.mktemp("value")
    storage.save(value, folder, "value")
    assert storage.load(folder, "value") == value


@pytest.mark.parametrize(
    "sizes",
    [
        {"width": 10**9},
        {"depth": 10**9},
        {"width": 16_000},
        {"shape": [10**5, 10**5]},
        {"width": 9},
    ],
)
def test_sizes_that_the_weights_do_not_bear_out_are_refused_before_they_are_allocated(
    tmp_path, sizes
):
    storage.save(Predictor(lf.Space({"mu": (0, 1)}), [2], width=8), tmp_path, "estimator")
    manifest = json.loads((tmp_path / "estimator.json").read_text())
    for name, size in sizes.items():
        manifest["object"]["arguments"][name] = {"list": size} if name == "shape" else size
    data = (tmp_path / "estimator.safetensors").read_bytes()
    manifest["sha256"] = storage._digest(manifest["object"], data)
    (tmp_path / "estimator.json").write_text(json.dumps(manifest))
    cause = "size mismatch" if sizes == {"width": 9} else "(more memory| is .?1000)"
    with pytest.raises(lf.InputError, match=f"doesn't match its weights: .*{cause}"):
        storage.load(tmp_path, "estimator")
