import os
import shutil
import subprocess

import pytest

from tests.app.runs import ROOT


@pytest.mark.parametrize("version", ["2.7.18", "3.10.9", "3.14.0"])
def test_an_unsupported_python_is_refused_before_anything_is_made(tmp_path, version):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo Python {version} || mkdir .venv\n')
    python.chmod(0o755)
    environment = os.environ | {"PYTHON": str(python)}
    done = subprocess.run(
        ["bash", "tools/setup"], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 1
    assert f"3.11 to 3.13, and found Python {version}" in done.stderr.decode()
    assert not (tmp_path / ".venv").exists()
