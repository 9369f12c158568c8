"""Runs, outlines, fitted shapes and circular statistics, against SciPy and Shapely."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import ndimage, stats

from p4dask.geometry import Span
from p4dask.kernels import fitting, runs, shapes
from p4dask.kernels.burn import burn_outlines
from p4dask.kernels.directions import circular_spread, difference, prevailing
from p4dask.kernels.neighbours import in_company
from tests.helpers import blotch, fan


@given(
    array_shapes(min_dims=2, max_dims=2, max_side=14), st.integers(0, 10**6), st.floats(0.3, 0.8)
)
def test_regions_are_scipys_and_outlines_are_their_pixels(shape, seed, density):
    mask = np.uint8(np.random.default_rng(seed).random(shape) < density)
    mask[0, 0] = 1
    found, (expected, count) = runs.runs_of(mask), ndimage.label(mask)
    labels = runs.label(found)
    assert (labels + 1 == expected[found[:, 0], found[:, 1]]).all()
    polygons = runs.outlines(found[np.argsort(labels, kind="stable")], np.sort(labels))
    assert len(polygons) == count
    for number, polygon in enumerate(polygons, start=1):
        y, x = np.nonzero(expected == number)
        assert polygon.is_valid
        assert polygon.equals(shapely.union_all(shapely.box(x, y, x + 1, y + 1)))


@pytest.mark.parametrize(
    "marking",
    [fan(90, 80, 31, 200, 20), fan(300, 210, 190, 150, 100), blotch(200, 150, 90, 40, 250)],
)
def test_a_drawn_marking_is_fitted_as_itself(marking):
    mask = burn_outlines(shapes.outlines(np.array([marking])), Span(0, 400), 400)
    moments = fitting.moments(runs.runs_of(mask), np.array([0]))
    fit = fitting.blotches if np.isnan(marking[3]) else fitting.fans
    np.testing.assert_allclose(
        fit(*moments, np.exp(1j * np.radians([marking[2]])))[0], marking, atol=0.5
    )


def blown(direction, count, scatter=10, seed=0):
    return np.random.default_rng(seed).normal(direction, scatter, count) % 360


def test_a_wind_across_zero_is_found_among_strays():
    angles = np.append(blown(358, 60), np.linspace(0, 360, 25))
    found = prevailing(angles)
    assert abs(difference(found.angle, 358)) < 3
    assert 0.65 < found.confidence < 0.8
    assert np.isnan(found.second_angle)
    assert circular_spread(angles) == pytest.approx(stats.circstd(angles, 360))


def test_a_changed_wind_gives_two_directions_and_a_broad_one_does_not():
    found = prevailing(np.append(blown(40, 60), blown(130, 40, seed=1)))
    assert (found.angle, found.second_angle) == pytest.approx((40, 130), abs=4)
    assert found.second_share == pytest.approx(0.4, abs=0.02)
    assert np.isnan(prevailing(blown(40, 2000, scatter=38)).second_angle)


def test_few_fans_and_confused_ends_give_no_direction():
    assert prevailing(blown(70, 3)).angle == pytest.approx(70, abs=10)
    for angles in (blown(70, 0), blown(70, 2), np.append(blown(70, 50), blown(250, 40))):
        assert np.isnan(prevailing(angles).angle)
    assert np.isnan(prevailing(blown(70, 10), least=11).angle)


@pytest.mark.parametrize("count", [3, 5, 10, 30, 300])
def test_random_fans_seldom_get_a_direction(count):
    trials = np.random.default_rng(0).uniform(0, 360, (300, count))
    assert np.mean([np.isfinite(prevailing(angles).angle) for angles in trials]) < 0.05


def test_neighbours_settle_a_doubtful_deposit_and_leave_a_sure_direction_alone():
    places, sizes, logits = np.arange(50) * 20j, np.full(50, 60.0), np.zeros(50)
    arrows = np.array([-0.1, 0.9j, *[0.9] * 48])
    blown, turned = in_company(places, sizes, logits, arrows)
    assert turned[:2] == pytest.approx([0.1, 0.9j], abs=0.01)
    calm, _ = in_company(places, sizes, logits, np.zeros(50, complex))
    assert calm.max() < 0 < blown[2:].min()
    assert in_company(places[:1], sizes[:1], logits[:1], arrows[:1])[1] == pytest.approx([-0.1])
