"""Real images, at the sizes that the reference data has them."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import p4dask
from tests.helpers import save


@pytest.mark.parametrize("method", ["isodata", "cnn"])
def test_a_method_finds_the_volunteers_markings(reference, tmp_path, method):
    source = reference / "labelled"
    truth = {"catalog": source / "catalog", "masks": source / "masks"}
    p4dask.run(source / "images", tmp_path, methods=[method], **truth)
    (row,) = p4dask.metrics(tmp_path).itertuples()
    assert row.scored == 16
    assert row.dice > 0.6


def test_the_cnn_leaves_bare_ground_and_a_dark_slope_unmarked(reference):
    def marked(obsid):
        path = reference / f"browse/{obsid}_RGB.NOMAP.browse.jpg"
        return p4dask.predict(p4dask.open_image(path))["cnn"].to_numpy()

    assert marked("ESP_011472_1225").mean() < 0.003
    sloped = marked("PSP_003092_0985")
    assert sloped[350:850, :450].mean() < 0.02 < sloped[60:300].mean()


def test_isodata_matches_the_papers_envi_areas(reference, mosaics):
    paper = pd.read_csv(reference / "tenth/observations.csv", index_col=0).query(
        "tile_share >= 0.9"
    )
    images = [mosaics / f"{obsid}.png" for obsid in paper.index]
    layers = [p4dask.isodata(p4dask.open_image(image, reduced_by=10)) for image in images]
    ours = p4dask.metrics(layers, "image").set_index("obsid")
    log_ratio = np.log(100 * ours["predicted_px"] / paper["paper_isodata_px"])
    assert log_ratio.count() == 65
    assert log_ratio.abs().median() <= 0.33
    assert abs(log_ratio.median()) <= 0.15


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("bands", [np.s_[0], np.s_[:]], ids=["red", "all"])
def test_a_dead_half_leaves_the_other_halfs_coverage(reference, tmp_path, suffix, bands):
    def coverage(pixels):
        observation = p4dask.open_image(
            save(tmp_path / f"a{suffix}", pixels), reduced_by=4048 / 512
        ).assign_attrs(map_scale=0.25)  # or half the width would suggest another scale
        return p4dask.metrics(p4dask.predict(p4dask.isodata(observation)))["coverage"].to_numpy()

    pixels = np.array(Image.open(reference / "browse/ESP_021522_0930_RGB.NOMAP.browse.jpg"))
    alone = coverage(pixels[:, :256])
    pixels[:, 256:, bands] = 0
    np.testing.assert_allclose(coverage(pixels), alone, rtol=0.1)
