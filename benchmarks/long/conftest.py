"""The settings and fixtures of the quick tests."""

from tests.conftest import muon_sample

__all__ = ["muon_sample"]
