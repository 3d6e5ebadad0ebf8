import pytest

from lf2i_lightning.calibrators.base import Calibrator
from lf2i_lightning.estimators.base import Estimator
from lf2i_lightning.protocols import Statistic
from lf2i_lightning.statistics.function import Function
from lf2i_lightning.tasks.base import Task
from tests.discovery import TARGETS, kinds, target_of


@pytest.mark.parametrize(
    ("package", "base"),
    [
        ("tasks", Task),
        ("estimators", Estimator),
        ("statistics", Statistic),
        ("calibrators", Calibrator),
    ],
)
def test_every_class_has_the_yaml_by_which_users_and_config_tests_reach_it(package, base):
    found = {target_of(kind) for kind in kinds(package, base) if kind is not Function}
    assert len(found) >= 3
    assert found <= TARGETS
