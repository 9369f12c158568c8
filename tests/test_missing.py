import numpy as np
import pytest

import p4dask
from p4dask.kernels.missing import find_data
from tests.helpers import save, scene

SHAPE = (2200, 400)
SAVES = {
    "png": (".png", {}),
    "jpeg": (".jpg", {"quality": 80}),
    "lossy jp2": (".jp2", {"cratios": [12], "irreversible": True}),
}


@pytest.fixture(scope="module")
def pixels():
    return scene(SHAPE)[0]


@pytest.mark.parametrize("how", SAVES)
@pytest.mark.parametrize("bands", [[0], [1], [1, 2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize(
    "area",
    [np.s_[:, :200], np.s_[:, 187:], np.s_[:, 150:250], np.s_[:75], np.s_[1500:, 200:]],
    ids=["left", "right", "middle", "strip", "dies halfway"],
)
def test_a_dead_area_is_found_whatever_the_coding(tmp_path, pixels, how, bands, area):
    dead, damaged = np.zeros(SHAPE, bool), pixels.copy()
    dead[area] = True
    for band in bands:
        damaged[dead, band] = 0
    suffix, options = SAVES[how]
    found = p4dask.open_image(save(tmp_path / f"a{suffix}", damaged, **options)).compute()
    allowed = 0 if how == "png" else 0.01  # lossy coding blurs the edge by a line or two
    assert (found["colour"] != ~dead).mean() <= allowed
    assert (found["valid"] != (~dead if 0 in bands else 1)).mean() <= allowed


def test_black_inside_a_deposit_is_data_even_at_an_edge_or_beside_a_dead_ccd(pixels):
    image = np.moveaxis(pixels, -1, 0).copy()
    image[:, 100:500, 40:160] = image[:, 1000:1060, :90] = image[:, :40, :40] = 0
    assert find_data(image, None, 0)[0].all()
    image[:, :, 200:] = image[:, 1500:1600, 150:200] = 0
    valid, _ = find_data(image, None, 0)
    assert valid[:, :200].all()
    assert not valid[:, 200:].any()


def test_the_slanted_margins_of_a_projected_image_are_missing(pixels):
    y, x = np.mgrid[: SHAPE[0], : SHAPE[1]]
    inside = abs(x - 100 - y / 11) < 100
    valid, _ = find_data(np.moveaxis(pixels, -1, 0) * inside, None, 0)
    assert (valid != inside).mean() < 0.002


def test_transparency_is_missing_and_its_colours_are_kept(tmp_path, pixels):
    alpha = np.full(SHAPE, 255, np.uint8)
    alpha[300:365, 74:158] = 0
    found = p4dask.open_image(save(tmp_path / "a.png", np.dstack([pixels, alpha])))
    np.testing.assert_array_equal(found["valid"], alpha > 0)
    np.testing.assert_array_equal(found["image"].transpose("y", "x", "band"), pixels)


def test_an_irb_product_has_red_second(tmp_path, pixels):
    irb = pixels[..., [1, 0, 2]].copy()
    irb[:, :200, 0] = 0
    found = p4dask.open_image(save(tmp_path / "ESP_011296_0975_IRB.NOMAP.JP2", irb))
    assert found["valid"].all()
    np.testing.assert_array_equal(found["image"].sel(band="red"), pixels[..., 0])
    mask = p4dask.isodata(found)["isodata"].to_numpy()
    assert 0.02 < mask[:, :200].mean() < 0.1
    assert pixels[mask == 1, 0].max() < 110


def test_real_tiles_keep_their_black_pixels(reference):
    lost = {}
    for path in (reference / "tiles").iterdir():
        if columns := np.flatnonzero(~p4dask.open_image(path)["valid"].to_numpy().all(0)).tolist():
            lost[path.stem] = len(columns)
    assert lost == {"subject_83739280": 4}  # this one really has dead columns
