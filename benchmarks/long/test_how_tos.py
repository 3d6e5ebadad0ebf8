"""The manual's example of conditions, judged by its exact coverage."""

from benchmarks.conditions import exact_coverage, require_nominal
from tests.manual import blocks
from tests.simulation.test_how_tos import execute


def test_conditional_sets_hold_at_three_times_the_noise_and_unconditional_ones_fail():
    code = blocks("problem.md#conditions")[0]
    conditional = execute(code.replace("200_000", "20_000"))["procedure"]
    unconditional = execute(code.replace("200_000, conditions=[5]", "3_000"))["procedure"]
    require_nominal(conditional)
    assert exact_coverage(unconditional).mean() < 0.7
