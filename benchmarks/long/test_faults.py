"""Every fault at every stage of a run, of which the quick tests take one for each stage."""

import pytest

from tests.app.conftest import quick, typed_in, unbroken
from tests.app.train import test_faults as faults
from tests.app.train.test_faults import struck

__all__ = ["quick", "struck", "typed_in", "unbroken"]


@pytest.mark.parametrize("moment", faults.MOMENTS)
@pytest.mark.parametrize("fault", faults.FAULTS)
def test_a_struck_run_fails_does_not_load_and_resumes(struck, unbroken, fault, moment):
    faults.test_a_struck_run_fails_does_not_load_and_resumes(struck, unbroken, fault, moment)
