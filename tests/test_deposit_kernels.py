"""Runs, outlines, fitted shapes and circular statistics, against SciPy and Shapely."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from scipy import ndimage, special, stats

from p4dask.geometry import Span
from p4dask.kernels import contrast, ellipses, runs, shapes, splitting
from p4dask.kernels.burn import burn_outlines
from p4dask.kernels.directions import circular_spread, difference, prevailing
from p4dask.models import heads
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
    fitted = ellipses.from_runs(runs.runs_of(mask), np.array([0]))
    exact = ellipses.from_markings(np.array([marking]))
    for field in ("centre", "radius", "elongation"):
        np.testing.assert_allclose(fitted[field], exact[field], rtol=0.01)
    fitted["fan"], fitted["wind"] = exact["fan"], np.exp(1j * np.radians(marking[2]))
    np.testing.assert_allclose(ellipses.to_markings(fitted)[0], marking, atol=0.5)


@pytest.mark.parametrize(
    ("marking", "wind", "expected"),
    [
        (fan(30, 40, 31, 200, 20), 31, 1),
        (fan(30, 40, 31, 200, 20), 211, -1),
        (blotch(99, 99, 90, 40, 31), 31, 0),
    ],
)
def test_taper_is_the_pixels_own_third_moments_along_the_wind(marking, wind, expected):
    mask = burn_outlines(shapes.outlines(np.array([marking])), Span(0, 300), 300)
    fitted = ellipses.from_runs(found := runs.runs_of(mask), np.array([0]))
    fitted["wind"] = np.exp(1j * np.radians(wind))
    (taper,) = ellipses.taper(found, np.array([0]), fitted)
    places = np.argwhere(mask) @ (1j, 1) / fitted["wind"]
    along, across = stats.zscore(places.real), stats.zscore(places.imag)
    assert taper == pytest.approx(np.mean(along * across**2) - stats.skew(along), abs=0.01)
    assert round(taper) == expected


SHARING_A_VENT = np.array(
    [fan(20, 64, -25, 80, 40), fan(20, 64, 20, 90, 40), blotch(95, 20, 16, 9)]
)


def perfect_planes(markings):
    known, ones = ellipses.from_markings(markings), np.ones((64, 64))
    return heads.targets(ones, ones, known, ones)[..., : heads.PLANES]


def test_a_networks_targets_are_read_back_as_the_markings_that_made_them():
    planes = perfect_planes(SHARING_A_VENT)
    planes[..., : heads.FAN + 1] = special.logit(planes[..., : heads.FAN + 1].clip(1e-4, 1 - 1e-4))
    found = heads.peaks(planes, np.ones((64, 64), bool))
    found = found[splitting.distinct(found, np.zeros(len(found), int))]
    markings = ellipses.to_markings(found[found["centre"].imag.argsort()])
    markings[:, 2] = difference(markings[:, 2], 0)
    np.testing.assert_allclose(markings, SHARING_A_VENT[[2, 0, 1]], atol=0.1)


def test_targets_turn_with_their_image():
    transposed = SHARING_A_VENT[:, [1, 0, 2, 3, 4, 5, 6]]
    transposed[:, 2] = 90 - transposed[:, 2]
    turned = heads.turned(perfect_planes(SHARING_A_VENT).swapaxes(0, 1), 1j, mirrored=True)
    np.testing.assert_allclose(turned, perfect_planes(transposed), atol=1e-5)


def test_fans_that_share_a_vent_each_get_their_own_pixels():
    masks = [burn_outlines(shapes.outlines(m[None]), Span(0, 128), 128) for m in SHARING_A_VENT]
    mask = np.max(masks, axis=0)
    assert ndimage.label(mask)[1] == 1
    known = ellipses.from_markings(SHARING_A_VENT)
    cut, labels, chosen = splitting.split(runs.runs_of(mask), known, 2)
    np.testing.assert_array_equal(chosen, known[[2, 0, 1]])
    areas = np.bincount(labels, cut[:, 2] - cut[:, 1])
    np.testing.assert_allclose(areas, np.sum(masks, axis=(1, 2))[[2, 0, 1]], rtol=0.15)


@given(st.integers(0, 10**6), st.floats(0, 0.9), st.integers(0, 40), st.sampled_from([1, 2, 4]))
def test_every_pixel_goes_to_one_connected_deposit(seed, density, count, cell):
    rng = np.random.default_rng(seed)
    mask, found = np.uint8(rng.random((20, 24)) < density), np.zeros(count, ellipses.ELLIPSE)
    found["centre"] = found["peak"] = rng.uniform(-2, 25, (count, 2)) @ (1, 1j)
    found["radius"], found["score"] = rng.uniform(0.5, 4, count), rng.random(count)
    found["elongation"] = rng.normal(size=(count, 2)) @ (1, 1j)
    cut, labels, chosen = splitting.split(runs.runs_of(mask), found, cell)
    painted = np.zeros(mask.shape, int)
    for (y, start, stop), label in zip(cut, labels, strict=True):
        painted[y, start:stop] += label + 1
    np.testing.assert_array_equal(painted > 0, mask)
    assert painted.max() == len(chosen) >= ndimage.label(mask)[1]
    for label in range(len(chosen)):
        assert ndimage.label(painted == label + 1)[1] == 1
        (outline,) = runs.outlines(cut[labels == label], labels[labels == label] * 0)
        assert outline.is_valid
        assert outline.area == (painted == label + 1).sum()


def test_contrast_is_against_the_bare_ground_nearby():
    red, bare = np.full((99, 201), 200, np.uint8), np.ones((99, 201), bool)
    red[:, 100:], bare[20:80, 120:180] = 100, False
    ground = contrast.bare_ground(red, bare, 4)
    boxes = np.array([[20, 20, 30, 30], [148, 48, 152, 52]]) / 4  # the second is far from any
    np.testing.assert_allclose(
        contrast.contrast(np.array([50, 50]), boxes, ground), [0.75, 0.5], 0.1
    )
    assert np.isnan(contrast.contrast(np.array([50, 50]), boxes, 0 * ground)).all()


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
