"""What release 0.1.0 wrote still opens.

`format_1/model` is that release's built-in model. `format_1/store.zip` is its store of one
synthetic image, which it mapped with that model twice: as `cnn`, and from a folder as `mine`.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import p4dask
from p4dask.models.folder import read_model
from tests.helpers import plain, save, scene

RELEASED = Path(__file__).parent / "format_1"


@pytest.fixture
def store(tmp_path):
    shutil.unpack_archive(RELEASED / "store.zip", tmp_path / "store")
    return tmp_path / "store"


def test_a_model_folder_gives_the_mask_that_it_gave_and_its_layer_stays_current(store):
    assert p4dask.run(store, store, methods=[f"mine={RELEASED / 'model'}"]).current == ["a"]
    p4dask.run(store, store, methods=[f"again={RELEASED / 'model'}"])
    stored = plain(store, "a")
    assert stored["mine"].mean() > 0.02
    np.testing.assert_array_equal(stored["again"], stored["mine"])
    np.testing.assert_allclose(stored["again_probability"], stored["mine_probability"], atol=0.004)


def test_a_stores_layer_gets_deposits_and_is_then_replaced_by_todays_model(store):
    before = plain(store, "a")
    assert p4dask.deposits(store)["area_px"].sum() == before["cnn"].sum()
    assert p4dask.status(store)["state"].tolist() == ["stale"]
    p4dask.run(store, store, methods="cnn")
    after = plain(store, "a")
    assert p4dask.deposits(store)["area_px"].sum() == after["cnn"].sum() != before["cnn"].sum()
    assert after["mine"].identical(before["mine"])


def test_a_model_folder_can_be_fine_tuned(tmp_path):
    pixels = scene((600, 600))[0]
    masks = save(tmp_path / "masks/a.png", np.uint8(pixels[..., 0] < 100)).parent
    p4dask.run(save(tmp_path / "a.png", pixels), tmp_path / "store", masks=masks, methods=[])
    quick = {"steps": 2, "batch": 2, "patch": 64}
    tuned = p4dask.train(tmp_path / "store", tmp_path / "tuned", start=RELEASED / "model", **quick)
    assert read_model(tuned).weights_sha256 != read_model(RELEASED / "model").weights_sha256
    p4dask.run(tmp_path / "store", tmp_path / "store", methods=[tuned])
    assert p4dask.metrics(tmp_path / "store")["dice"].item() > 0.5
