"""North and place without SPICE: against the catalog, and against a simulated orbit."""

import json
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import shapely
from scipy.spatial.transform import Rotation

from p4dask import P4daskError, mars
from p4dask.ground.georeference import MAP_CRS, georeference, projection
from p4dask.ground.overlap import common_ground
from p4dask.ground.polygons import read_polygon
from p4dask.kernels.directions import difference
from p4dask.sources.locations import Location
from p4dask.sources.metadata import derive, read_metadata
from p4dask.sources.pds import read_label

ITHACA = {"latitude": -85.128, "longitude": 180.7, "time": "2009-01-24T06:00:00", "map_scale": 0.5}


def placed(known, height=20_000, width=2024, product="RGB.NOMAP", source="catalog"):
    attrs = {"product": product, "reduced_by": 1} | known
    return georeference(attrs, height, width, dict.fromkeys(known, source))


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


@pytest.fixture(scope="module")
def catalog(reference):
    return read_metadata(Location.of(reference / "catalog/v1.1/P4_catalog_v1.1_metadata.csv")).rows


def test_north_matches_the_catalogs_when_that_is_withheld(catalog):
    norths = [placed(without(row, "north_azimuth")).north_azimuth for row in catalog.values()]
    errors = np.abs(
        [n.value - r["north_azimuth"] for n, r in zip(norths, catalog.values(), strict=True)]
    )
    assert len(errors) == 221
    assert np.median(errors) < 2
    assert errors.max() < 5
    assert (errors < [2 * north.error for north in norths]).all()


@pytest.mark.parametrize("withheld", ["nothing", "north_azimuth"])
def test_the_catalogs_rows_are_placed_within_500_m(reference, catalog, withheld):
    names = {"x_hirise": "image_x", "y_hirise": "image_y", "PositiveEast360Longitude": "Longitude"}
    paths = [*reference.glob("catalog/v*/*L1C*"), *reference.glob("catalog/v*/*tile_coords*")]
    rows = pd.concat(pd.read_csv(path).rename(columns=names) for path in paths)
    rows = rows.dropna(subset=["Longitude", "PlanetocentricLatitude"])
    assert rows["obsid"].nunique() == 8
    sphere = pyproj.Geod(a=3_381_000, f=0)
    for obsid, own in rows.groupby("obsid"):
        known = without(catalog[obsid], withheld)
        ground = placed(known, 700, round(1012 / known["map_scale"]))  # the top of the strip
        latitude, longitude = ground.latitude_longitude(own["image_x"], own["image_y"])
        apart = sphere.inv(longitude, latitude, own["Longitude"], own["PlanetocentricLatitude"])[2]
        assert apart.max() < 500


def test_a_real_label_gives_north_and_the_ground_under_a_slanting_pixel(reference, catalog):
    obsid = "ESP_022699_0985"
    ground = placed(read_label(Location.of(reference / f"pds/{obsid}_RED.LBL"), obsid))
    assert ground.north_azimuth.source == "emission angle"
    assert ground.north_azimuth.value == pytest.approx(catalog[obsid]["north_azimuth"], abs=1)
    assert ground.pixel_area_m2.value / 0.5**2 == pytest.approx(1.2, abs=0.07)


def flown(node, past, roll):
    """What the index and label would say of an image, and its north, from turning an orbit in 3-D.

    The spacecraft is `past` degrees along from its southernmost point, and looks `roll` km aside.
    """
    time, ls = datetime(2024, 3, 1, 10) + timedelta(hours=past), 210
    node_longitude = 15 * (node - mars.mean_solar_time(time, 0))
    orbit = Rotation.from_euler("ZXZ", [node_longitude, 92.65, 270 + past], degrees=True)

    def point(ahead_km, aside_km):
        return orbit.apply([3381, ahead_km, aside_km]) / np.linalg.norm([3381, ahead_km, aside_km])

    def place(vector, name):
        latitude, longitude = np.degrees([np.arcsin(vector[2]), np.arctan2(vector[1], vector[0])])
        return {f"{name}latitude": latitude, f"{name}longitude": longitude % 360}

    def angle(a, b):
        return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b)), a @ b))

    target, known = point(0, roll), {"time": time.isoformat(), "map_scale": 0.5}
    known |= place(target, "")
    sight, ahead = 3631 * point(0, 0) - 3381 * target, place(point(1, roll), "")
    local_time = mars.mean_solar_time(time, known["longitude"]) + 0.6
    sun = [known["longitude"] + 15 * (12 - local_time), 25.19 * np.sin(np.radians(ls))]
    sun = Rotation.from_euler("ZY", [sun[0], -sun[1]], degrees=True).apply([1, 0, 0])
    label = {"emission_angle": angle(sight, target), "phase_angle": angle(sight, sun)}
    corners = {}
    for number, (ahead_km, aside_km) in enumerate([(-7, -0.6), (-7, 0.6), (7, 0.6), (7, -0.6)], 1):
        corners |= place(point(ahead_km, roll + aside_km), f"corner{number}_")
    evidence = {
        "sub-spacecraft point": place(point(0, 0), "sub_spacecraft_"),
        "emission angle": label | {"local_time": local_time, "ls": ls},
        "corners": corners,
    }
    ends = known["longitude"], known["latitude"], ahead["longitude"], ahead["latitude"]
    return known, evidence, 90 - pyproj.Geod(a=1, f=0).inv(*ends)[0]


@pytest.mark.parametrize("node", [14, 15, 16])
def test_north_follows_a_node_that_has_moved_by_an_hour(node):
    unaided = []
    for past in (-3, 1.5, 2.5, 4, 8, 15):
        for roll in (-90, -20, 0, 8, 60):
            known, evidence, north = flown(node, past, roll)
            for source, more in evidence.items():
                found = placed(known | more).north_azimuth
                assert found.source == source
                assert abs(difference(found.value, north)) < 5, (past, roll, source)
            guess = placed(known).north_azimuth
            unaided.append(abs(difference(guess.value, north)))
            assert unaided[-1] < 3 * guess.error
    assert (np.median(unaided) > 10) == (node != 15)


def test_a_stated_value_wins_and_says_whose_it_is():
    ground = placed(ITHACA | {"north_azimuth": 90, "pixel_area_m2": 1}, source="user")
    assert (ground.north_azimuth.value, ground.north_azimuth.source) == (90, "user")
    assert ground.footprint.area == pytest.approx(2024 * 20_000, rel=0.02)
    # North is down the image, so east is to the left.
    latitude, longitude = ground.latitude_longitude([1012, 1012, 0], [10_000, 11_000, 10_000])
    assert (latitude[0], longitude[0]) == pytest.approx((-85.128, 180.7))
    assert latitude[1] - latitude[0] == pytest.approx(np.degrees(1 / 3381), rel=0.1)
    assert longitude[2] > longitude[0]


@pytest.mark.parametrize(
    ("known", "product", "lack"),
    [
        ({}, "RGB.NOMAP", "latitude and longitude are not known"),
        (ITHACA | {"estimated": "time ls"}, "RGB.NOMAP", "exact time is not known"),
        (ITHACA | {"latitude": -35}, "RGB.NOMAP", "north of 60 S"),
        (ITHACA | {"north_azimuth": 120}, "COLOR", "map-projected"),
        (ITHACA | {"latitude": -65, "time": "2009-01-24T12:00:00"}, "image", "no orbit"),
    ],
)
def test_what_cannot_be_placed_says_why(known, product, lack):
    ground = placed(known, product=product)
    assert lack in ground.lack
    assert ground.footprint is None
    assert np.isnan([ground.north_azimuth.value, *ground.latitude_longitude(1, 1)]).all()


def test_the_indexs_own_north_and_scale_are_never_taken(tmp_path):
    box = {"MINIMUM_LATITUDE": -85.2, "MAXIMUM_LATITUDE": -85}
    box |= {"MINIMUM_LONGITUDE": 180, "MAXIMUM_LONGITUDE": 181}
    row = {"OBSERVATION_ID": "a", "NORTH_AZIMUTH": 135.3, "MAP_SCALE": 0.25} | box
    pd.DataFrame([row]).to_csv(tmp_path / "index.csv")
    known = read_metadata(Location.of(tmp_path / "index.csv")).of("a")
    assert not {"north_azimuth", "map_scale"} & known.keys()
    assert derive("a", known) == {"latitude": -85.1, "longitude": 180.5, "roi_name": "Ithaca"}


def test_common_ground_keeps_every_year_before_it_keeps_more_images():
    boxes = {"a": 0, "b": 100, "c": 200, "d": 5000, "e": 5200, "far": 9000}
    seen = {name: shapely.box(x, 0, x + 1000, 4000) for name, x in boxes.items()}
    names, ground = common_ground(seen, dict.fromkeys(boxes, 29))
    assert (names, ground.bounds) == (["a", "b", "c"], (200, 0, 1000, 4000))
    assert common_ground(seen, dict.fromkeys(boxes, 29) | {"e": 30})[0] == ["d", "e"]
    assert common_ground({k: seen[k] for k in ("a", "far")}, dict.fromkeys(boxes, 29))[0] == []


def test_common_ground_keeps_the_years_in_balance():
    lopsided, even = dict.fromkeys("abcde", 0), dict.fromkeys("wxyz", 5000)
    seen = {name: shapely.box(x, 0, x + 1000, 4000) for name, x in (lopsided | even).items()}
    assert common_ground(seen, {name: name in "awx" for name in seen})[0] == list("wxyz")


def test_one_polygon_in_any_spelling_across_longitude_180(tmp_path):
    east = shapely.box(179.9, -85.2, 180.3, -85.1)
    signed = shapely.transform(east, lambda xy: (xy + 180) % 360 - 180)
    on_map = shapely.transform(east.segmentize(0.1), projection(), interleaved=False)
    (tmp_path / "a.wkt").write_text(east.wkt, encoding="utf-8-sig")
    (tmp_path / "b.geojson").write_text(shapely.to_geojson(signed))
    (tmp_path / "c.geojson").write_text(shapely.to_geojson(on_map))
    options = {"fields": [], "geometry_type": "Polygon", "crs": MAP_CRS}
    pyogrio.raw.write(tmp_path / "d.gpkg", shapely.to_wkb([on_map]), [], **options)
    for path in tmp_path.iterdir():
        assert (read_polygon(path) ^ on_map).area < 1e-3 * on_map.area


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (shapely.to_geojson(shapely.box(-85.2, 79, -85.1, 80)), "longitude and then a latitude"),
        (json.dumps({"type": "Point", "coordinates": [180, -85]}), "holds no polygon"),
        ("not a map", "is not a GeoJSON"),
    ],
)
def test_a_bad_polygon_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(P4daskError, match=cause):
        read_polygon(tmp_path / "a.geojson")


@pytest.mark.parametrize(("west", "east"), [(0, 360), (-180, 180), (60, 300)])
def test_a_wide_polygon_is_not_turned_inside_out(tmp_path, west, east):
    (tmp_path / "a.wkt").write_text(shapely.box(west, -90, east, -80).wkt)
    polygon = read_polygon(tmp_path / "a.wkt")
    assert shapely.contains_xy(polygon, *projection()(180.7, -85.1))
    radius = projection()(0, -80)[1]
    assert polygon.area == pytest.approx(np.radians(east - west) * radius**2 / 2, rel=1e-3)
