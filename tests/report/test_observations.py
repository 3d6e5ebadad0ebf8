import numpy as np
import pytest

import lf2i_lightning as lf
from lf2i_lightning.report.canvas import png
from lf2i_lightning.report.observations import observation_figures, plot_sets, sets_figure
from tests.diagnostics import cases


def gaussian(dimensions):
    space = lf.Space({f"t{number}": (-5, 5) for number in range(dimensions)})
    return cases.chi_squared_procedure(lf.Waldo(cases.GaussianMoments(space)), space)


def test_the_shading_is_the_interval_and_the_line_is_the_critical_value():
    (panel,) = observation_figures(gaussian(1), [[1.0]], [0.9])["statistic"].axes
    spans = {(patch.get_x(), patch.get_x() + patch.get_width()) for patch in panel.patches}
    assert spans.pop() == pytest.approx((1 - 1.645, 1 + 1.645), abs=0.01)
    lines = {line.get_label(): line.get_xydata().T for line in panel.lines}
    assert lines["90%"][1] == pytest.approx(1.645**2, rel=1e-3)
    assert lines["statistic"][1] == pytest.approx((lines["statistic"][0] - 1) ** 2, abs=1e-4)


@pytest.mark.parametrize(("dimensions", "radius"), [(2, 2.146), (3, 2.5), (5, 3.039)])
def test_the_joint_region_is_the_exact_ball(dimensions, radius):
    centre = np.linspace(-1, 1, dimensions)
    figure = observation_figures(gaussian(dimensions), [centre], [0.9])["joint_region"]
    outline = figure.axes[0].collections[0].get_paths()[0].vertices
    assert np.hypot(*(outline - centre[:2]).T) == pytest.approx(radius, abs=0.03)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_empty_and_invalid_sets_are_plotted_as_such(tmp_path, texts_of, dimensions):
    procedure, labels = gaussian(dimensions), [r"$\frac{$", "far", "broken"]
    x = np.tile([[0.0], [40], [np.nan]], dimensions)
    sets = procedure.confidence_sets_at(x, [0.9, 0.683])
    texts = texts_of(sets_figure(procedure, x, sets, labels))
    assert {labels[0], "The set is empty\nat every level", "broken (invalid)"} <= texts
    path = plot_sets(tmp_path / "sets.png", procedure, x, sets, labels)
    assert path.read_bytes().startswith(b"\x89PNG")
    figure = observation_figures(procedure, x[1:2], [0.9])["statistic"]
    assert "The set is empty\nat 90%" in texts_of(figure)
    assert png(figure)
