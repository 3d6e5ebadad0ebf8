"""Maps the top-level `conf/` into the package, which `pyproject.toml` can't do beside a search."""

from setuptools import find_packages, setup

CONF = "lf2i_lightning.conf"

setup(
    packages=[*find_packages(include=["lf2i_lightning", "lf2i_lightning.*"]), CONF],
    package_dir={"lf2i_lightning": "lf2i_lightning", CONF: "conf"},
)
