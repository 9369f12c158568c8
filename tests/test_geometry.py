import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from p4dask import geometry
from p4dask.sources.products import Product, identify


@given(st.integers(1, 20_000), st.integers(1, 5000), st.integers(0, 1500))
def test_blocks_cover_the_image_from_shard_starts_and_hold_a_halo(height, rows, halo):
    spans = geometry.blocks(height, rows, halo)
    assert [span.start for span in spans] == [0, *(span.stop for span in spans[:-1])]
    assert spans[-1].stop == height
    assert all(span.start % 1024 == 0 for span in spans)
    assert len(spans) == 1 or min(map(len, spans)) >= halo


@pytest.mark.parametrize(("width", "labelled"), [(1012, 840), (2024, 1580), (4048, 3800)])
def test_the_grid_covers_the_published_columns(width, labelled):
    assert geometry.tile_grid("a", 648, width, 1).boxes(1)[:, 2].max() == labelled


@pytest.mark.parametrize(
    ("height", "reduced_by", "tiles"), [(648, 1, 1), (647, 1, 0), (119, 10, 2), (118, 10, 1)]
)
def test_a_tile_may_overrun_by_less_than_one_stored_pixel(height, reduced_by, tiles):
    assert len(geometry.tile_grid("a", height, 840 // reduced_by, reduced_by).ids) == tiles


def test_the_grid_has_the_real_tiles(reference):
    real = pd.read_csv(reference / "catalog/v1.1/P4_catalog_v1.1_tile_coords_final.csv")
    centres = geometry.tile_centres(real[["x_tile", "y_tile"]].to_numpy())
    np.testing.assert_array_equal(centres, real[["x_hirise", "y_hirise"]])


@pytest.mark.parametrize(
    ("file", "name", "label", "fits"),
    [
        ("PSP_003092_0985_RGB.NOMAP.JP2", "PSP_003092_0985", "RGB.NOMAP", True),
        ("esp_011296_0975_irb.nomap.jp2", "ESP_011296_0975", "IRB.NOMAP", True),
        ("copy of ESP_011296_0975.png", "ESP_011296_0975", "image", True),
        ("ESP_011296_0975_reduced.png", "ESP_011296_0975", "image", True),
        ("ESP_011296_0975_RED.NOMAP.JP2", "ESP_011296_0975", "RED.NOMAP", False),
        ("ESP_011296_0975_COLOR.JP2", "ESP_011296_0975", "COLOR", False),
        ("ESP_011296_0975_MRGB.abrowse.jpg", "ESP_011296_0975", "MRGB.browse", False),
    ],
)
def test_names(file, name, label, fits):
    assert identify(file) == (name, Product(label))
    assert Product(label).fits_catalog == fits
