import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from p4dask.geometry import Span
from p4dask.kernels import shapes
from p4dask.kernels.burn import burn_outlines
from tests.helpers import blotch, fan

place, size, angle = st.floats(-30, 130), st.floats(0, 80), st.floats(-360, 360)
marking = st.builds(blotch, place, place, size, size, angle) | st.builds(
    fan, place, place, angle, size, st.floats(0, 180)
)


@given(st.lists(marking, min_size=1, max_size=5), st.integers(0, 60))
def test_burning_agrees_with_shapely(markings, first_row):
    polygons = shapes.outlines(np.array(markings))
    y, x = np.mgrid[first_row:100, :100] + 0.5
    inside = np.any([shapely.contains_xy(polygon, x, y) for polygon in polygons], axis=0)
    mask = burn_outlines(polygons, Span(first_row, 100), 100)
    for point in shapely.points(x[mask != inside], y[mask != inside]):  # only ties may differ
        assert min(polygon.exterior.distance(point) for polygon in polygons) < 1e-9


@given(marking)
def test_an_envelope_holds_its_outline(one):
    markings = np.array([one])
    box = shapes.envelopes(markings)[0].bounds
    points = shapely.get_coordinates(shapes.outlines(markings))
    assert (points >= np.array(box[:2]) - 1e-9).all()
    assert (points <= np.array(box[2:]) + 1e-9).all()


@pytest.mark.parametrize("radii", [(3, 2), (900, 40), (40, 900)])
def test_an_outline_is_within_a_hundredth_of_a_pixel_of_its_ellipse(radii):
    (outline,) = shapes.outlines(np.array([blotch(0, 0, *radii)]))
    turn = np.linspace(0, 2 * np.pi, 3001)
    curve = shapely.points(radii[0] * np.cos(turn), radii[1] * np.sin(turn))
    assert shapely.distance(outline.exterior, curve).max() < 0.01


def test_a_fans_distance_runs_to_its_far_tip_and_angles_turn_clockwise():
    markings = np.array([fan(10, 20, 90, 100, 90)])
    (outline,) = shapes.outlines(markings)
    assert outline.bounds == pytest.approx((-40, 20, 60, 120), abs=0.01)
    assert outline.area == pytest.approx(50 * 50 + np.pi * 50**2 / 2, rel=1e-4)
    assert shapes.centres(markings)[0] == pytest.approx([10, 70])


def test_a_blotchs_first_radius_lies_along_its_angle():
    markings = np.array([blotch(0, 0, 30, 10, angle=45)])
    (outline,) = shapes.outlines(markings)
    assert shapely.contains_xy(outline, 20, 20)
    assert not shapely.contains_xy(outline, 20, -20)
    assert shapes.centres(markings).tolist() == [[0, 0]]
