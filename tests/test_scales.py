"""The same ground at other sizes: regridding, the map scale, and quick looks."""

import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import p4dask
from p4dask.geometry import Span
from p4dask.models.architectures import ARCHITECTURES, View
from p4dask.models.features import features
from p4dask.models.resampling import regridding
from tests.helpers import OBSID, cli, plain, save, scene, write_catalog


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 9), st.integers(1, 9))
def test_a_regridded_pixel_is_the_mean_of_what_it_covers(over, under, start, length):
    values = np.random.default_rng(0).random(250)
    expected = np.repeat(values, under)[start * over :][: length * over].reshape(-1, over).mean(1)
    weights = regridding(Span(0, 250), Span(start, start + length), over / under)
    np.testing.assert_allclose(weights @ values, expected, atol=1e-5)


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("step", [0.5, 1, 1.3, 5])
def test_bands_are_regridded_over_their_means_and_red_stands_in_for_colour(bands, step):
    rng = np.random.default_rng(0)
    image, means = rng.integers(0, 256, (bands, 40, 60), "u1"), np.array([90, 120, 60])[:bands]
    valid, colour = np.logical_and.accumulate(rng.random((2, 40, 60)) < 0.8)
    stored, own = [Span(0, 40), Span(0, 60)], [Span(0, int(n / step) + 2) for n in (40, 60)]
    relative = (image / means[:, None, None] - 1) * valid
    planes = [*np.resize(np.where(colour, relative, relative[0]), (3, 40, 60)), valid, -1 * valid]
    down, across = map(regridding, stored, own, [step] * 2)
    view, given = View(step, 0.25), [*image, valid, colour]
    found = features(ARCHITECTURES["cnn1"], view, given, means, stored, own)
    np.testing.assert_allclose(found, np.dstack([down @ p @ across.T for p in planes]), atol=1e-5)


def test_binning_changes_neither_the_coverage_nor_the_deposits(tmp_path):
    picture = Image.fromarray(scene((1200, 1200), radius=24)[0])
    for binning in (1, 2, 4):
        save(tmp_path / f"in/{binning}.tif", np.asarray(picture.reduce(binning)))
    (tmp_path / "scales.csv").write_text("obsid,map_scale\n1,0.25\n2,0.5\n4,1\n")
    p4dask.run(tmp_path / "in", tmp_path / "store", metadata=tmp_path / "scales.csv", methods="cnn")
    found = p4dask.deposits(tmp_path / "store").query("area_m2 > 50").groupby("obsid")["area_m2"]
    np.testing.assert_allclose(found.sum(), found.sum()["1"], rtol=0.03)
    np.testing.assert_allclose(found.size(), found.size()["1"], rtol=0.1)
    assert len(found) == 3


WIDER_AT_A_TENTH = pytest.mark.xfail(reason="cnn draws deposits of 3 px wider: see its model card")


@pytest.mark.parametrize("reduced_by", [2, 2024 / 512, pytest.param(10, marks=WIDER_AT_A_TENTH)])
def test_coverage_is_alike_at_every_reduction(tmp_path, reduced_by):
    full = Image.fromarray(scene((2024, 2024), radius=30)[0])
    small = full.resize((round(2024 / reduced_by),) * 2, Image.Resampling.BOX)

    def coverage(picture, factor):
        path = save(tmp_path / "a.tif", np.asarray(picture))
        return float(p4dask.predict(p4dask.open_image(path, reduced_by=factor))["cnn"].mean())

    assert coverage(small, reduced_by) == pytest.approx(coverage(full, 1), rel=0.15)


@pytest.mark.parametrize(
    ("width", "scale", "source", "said"),
    [(1012, 1, "by width", "suggests 1 m"), (900, 0.5, "assumed", "assumes 0.5 m")],
)
def test_an_unknown_map_scale_is_guessed_aloud_and_a_stated_one_redoes_the_layer(
    tmp_path, caplog, width, scale, source, said
):
    image, store = save(tmp_path / "a.png", scene((300, width))[0]), tmp_path / "store"
    with caplog.at_level(logging.WARNING, "p4dask"):
        p4dask.run(image, store, methods=["cnn"])
    assert said in caplog.text
    guessed = plain(store, "a")
    assert (guessed["cnn"].map_scale, guessed["cnn"].map_scale_is) == (scale, source)

    (tmp_path / "scale.csv").write_text("obsid,map_scale\na,0.25\n")
    p4dask.run(store, store, metadata=tmp_path / "scale.csv", methods=[])
    assert p4dask.status(store)["state"].tolist() == ["stale"]
    p4dask.run(store, store, methods=["cnn"])
    stated = plain(store, "a")
    assert (stated["cnn"].map_scale, stated["cnn"].map_scale_is) == (0.25, "stated")
    assert not stated["cnn_probability"].equals(guessed["cnn_probability"])


def test_a_quick_look_gives_the_coverage_and_never_passes_for_full_size(tmp_path):
    pixels, markings = scene((1301, 1012), radius=30)
    image = save(tmp_path / f"{OBSID}_RGB.NOMAP.JP2", pixels.astype(np.uint16) * 4)
    catalog = write_catalog(tmp_path / "catalog", {OBSID: markings})
    full, quick = tmp_path / "full", tmp_path / "quick"
    p4dask.run(image, full, catalog=catalog)
    assert cli("run", image, "--out", quick, "--catalog", catalog, "--quicklook").returncode == 0

    small = plain(quick, OBSID)
    assert small["image"].shape == (3, 163, 127)
    assert (small.attrs["product"], small.reduced_by) == ("RGB.NOMAP.quicklook", 8)
    ours, theirs = p4dask.metrics(quick), p4dask.metrics(full)
    assert ours["reduced_by"].tolist() == [8, 8]
    np.testing.assert_allclose(ours["coverage"], theirs["coverage"], rtol=0.2)
    assert (ours["dice"] > 0.6).all()

    for store, quicklook in ((full, True), (quick, False)):
        before = plain(store, OBSID)
        with pytest.raises(p4dask.P4daskError, match="never replaces"):
            p4dask.run(image, store, quicklook=quicklook)
        assert plain(store, OBSID).identical(before)
    assert p4dask.run(quick, quick).current == [OBSID]
