"""Exports, as GDAL reads them."""

import shutil

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from rasterio.features import rasterize

import p4dask
from tests.helpers import AWKWARD_NAMES, cli, plain


@pytest.fixture(scope="module")
def exported(awkward, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "out"
    done = cli("export", awkward, "--out", folder)
    assert done.returncode == 0, done.stderr
    assert "=c: in pixel coordinates" in done.stderr
    return folder


def features(path, layer=None):
    meta, _, shapes, columns = pyogrio.raw.read(path, layer=layer)
    return shapely.from_wkb(shapes), pd.DataFrame(dict(zip(meta["fields"], columns, strict=True)))


@pytest.mark.parametrize(("name", "stem"), [("a", "a"), ("b", "b"), ("=c", "c-*")])
def test_rasters_are_the_stores_and_outlines_fall_on_their_masks(awkward, exported, name, stem):
    stored, (folder,) = plain(awkward, name), exported.glob(stem)
    valid = stored["valid"].to_numpy() == 1
    with rasterio.open(folder / "image.tif") as image:
        assert (image.read() == stored["image"]).all()
        assert ((image.dataset_mask() > 0) == valid).all()
    with rasterio.open(folder / "cnn.tif") as mask:
        assert (mask.read(1) == np.where(valid, stored["cnn"], mask.nodata)).all()
        assert (mask.block_shapes, mask.overviews(1)) == ([(512, 512)], [2, 4, 8])
        assert (mask.crs is None) == (name == "=c")
        burnt = rasterize(
            features(folder / "deposits.gpkg")[0], mask.shape, transform=mask.transform
        )
    assert burnt.any()
    assert (burnt == stored["cnn"]).all()


def test_files_lie_on_mars_and_state_their_error(exported):
    with rasterio.open(exported / "a/cnn.tif") as mask:
        to_degrees, tags = pyproj.Proj(mask.crs.to_wkt()), mask.tags()
        middle = mask.xy(650, 506, offset="ul")
    longitude, latitude = to_degrees(*middle, inverse=True)
    assert (latitude, longitude % 360) == pytest.approx((-85.13, 180.7))
    assert (tags["position_error_m"], tags["north_azimuth_source"]) == ("200.0", "user")
    described = pyogrio.read_info(exported / "a/deposits.gpkg")
    assert "Mars" in pyproj.CRS(described["crs"]).name
    assert described["layer_metadata"]["position_error_m"] == "200.0"
    outlines, rows = features(exported / "footprints.gpkg", "footprints")
    assert rows["region"].tolist() == AWKWARD_NAMES[:2]
    assert outlines[0].centroid.distance(shapely.Point(middle)) < 0.01
    assert features(exported / "footprints.gpkg", "in_pixels")[1]["obsid"].tolist() == ["=c"]
    assert [path.name for path in exported.parent.iterdir()] == ["out"]


def test_coverage_by_tile_has_p4tools_columns(awkward, exported):
    table = pd.read_csv(exported / "tile_coverage.csv")
    assert list(table) == ["obsid", "tile_id", "Coverage"]
    assert set(table["obsid"]) == {"a", "b", "'=c"}
    first = table.set_index("tile_id").loc["a_1_1", "Coverage"]
    assert first == pytest.approx(plain(awkward, "a")["cnn"][:648, :840].mean())


def test_a_second_export_loses_nothing(awkward, tmp_path):
    survey = p4dask.open_survey(awkward).select("a")
    p4dask.export(survey, tmp_path, layers="catalog")
    (tmp_path / "a/mine.qml").touch()
    with pytest.raises(p4dask.P4daskError, match="No observation has the layer snow"):
        p4dask.export(survey, tmp_path, layers="snow")
    with rasterio.open(tmp_path / "a/catalog.tif") as catalog:
        assert (catalog.read(1)[:, 840:] == catalog.nodata).all()  # no volunteer looked there
    p4dask.export(survey, tmp_path, "catalog", layers="cnn_probability")
    names = {path.name for path in (tmp_path / "a").iterdir()}
    assert names == {"catalog.tif", "cnn_probability.tif", "deposits.gpkg", "mine.qml"}
    with rasterio.open(tmp_path / "a/cnn_probability.tif") as chance:
        values = chance.read(1) * chance.scales[0]
    np.testing.assert_allclose(values, survey["a"]["cnn_probability"], atol=1e-6)
    first = pd.read_csv(tmp_path / "tile_coverage.csv")["Coverage"][0]
    assert first == pytest.approx(plain(awkward, "a")["catalog"][:648, :840].mean())
    with (tmp_path / "a/deposits.gpkg").open("ab") as file:
        file.write(b"as if edited in QGIS")
    with pytest.raises(p4dask.P4daskError, match="has changed since"):
        p4dask.export(survey, tmp_path)
    with pytest.raises(p4dask.P4daskError, match="left alone"):
        p4dask.export(survey, tmp_path / "a")


def test_a_lost_shard_is_never_exported_as_no_data(awkward, tmp_path):
    store = shutil.copytree(awkward, tmp_path / "store")
    (store / "a.zarr/isodata/c.1.0").unlink()
    with pytest.raises(p4dask.P4daskError, match="has lost files"):
        p4dask.export(p4dask.open_survey(store).select("a"), tmp_path / "out", layers="isodata")
    assert not list(tmp_path.glob("out/a/*.tif"))
