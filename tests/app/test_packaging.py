import os
import subprocess
import sys

from tests.app.runs import ROOT


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in paths if "__pycache__" not in path.parts}


def test_a_build_holds_every_file_and_finds_its_configs_away_from_the_checkout(tmp_path):
    build = [sys.executable, "setup.py", "--quiet", "build_py", f"--build-lib={tmp_path}"]
    subprocess.run(build, cwd=ROOT, check=True)
    configs = {"conf" / path for path in files(ROOT / "conf")}
    assert files(tmp_path / "lf2i_lightning") == files(ROOT / "lf2i_lightning") | configs

    script = """
from lf2i_lightning.app import command, train
assert command.CONFIGS.parent.name == "lf2i_lightning"
train.main(["--cfg", "job", "experiment=muon", "data.granularity=full"])
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    shown = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert b"ResidualCNN" in shown
