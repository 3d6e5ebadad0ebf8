"""Maps the top-level `conf/` into the package, which `pyproject.toml` can't do beside a search."""

from setuptools import find_namespace_packages, find_packages, setup

CONF = "lf2i_lightning.conf"
groups = find_namespace_packages("conf", exclude=["*__pycache__"])

setup(
    packages=[
        *find_packages(include=["lf2i_lightning", "lf2i_lightning.*"]),
        CONF,
        *(f"{CONF}.{group}" for group in groups),
    ],
    package_dir={"lf2i_lightning": "lf2i_lightning", CONF: "conf"},
)
