import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import p4dask
from p4dask.clusters.local import local_cluster
from p4dask.lazy.backend import start_backend
from p4dask.models import folder, hrnet_cpu, inference
from tests.helpers import plain, save, scene

BUILT_IN = Path(folder.__file__).parent / "builtin"


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(BUILT_IN, tmp_path / "mine"))


def describe(model, **changes):
    path = model / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_patches_and_blocks_equal_one_pass_of_keras_over_the_whole_image(tmp_path):
    """At a fifth of full size, the network's pixels are the image's."""
    pixels = scene((1100, 1000), radius=8)[0]
    path = save(tmp_path / "a.png", pixels)
    blockwise = p4dask.predict(p4dask.open_image(path, reduced_by=5, block_rows=1024)).compute()

    whole = np.zeros((1, 1120, 1024, 5), np.float32)
    whole[0, :1100, :1000, :3] = pixels / pixels.mean(axis=(0, 1)) - 1
    whole[0, :1100, :1000, 3] = 1
    expected = folder.load_network(folder.read_model("cnn")).predict_on_batch(whole)
    expected = expected[0, :1100, :1000, 0]
    assert expected[1020:1028].max() > 0.5
    assert expected[:, 828:836].max() > 0.5
    np.testing.assert_allclose(blockwise["cnn_probability"], expected, atol=0.5 / 253 + 1e-4)
    np.testing.assert_array_equal(blockwise["cnn"], blockwise["cnn_probability"] > 0.5)


def test_the_cnns_halo_is_its_whole_receptive_field():
    model = folder.read_model("cnn")
    network = inference.network_of(model)
    inputs = np.random.default_rng(0).normal(0, 0.2, (1, 640, 32, 5)).astype(np.float32)
    inputs[..., 3] = 1
    before = network(inputs)
    reach = 0
    for row in range(304, 336):
        changed = inputs.copy()
        changed[0, row, :, :3] += 50
        rows = np.flatnonzero((network(changed) != before).any(axis=(0, 2, 3)))
        reach = max(reach, abs(rows - row).max())
    assert model.halo / 2 < reach <= model.halo


def test_the_built_in_model_is_under_2_mb():
    assert 100_000 < sum(file.stat().st_size for file in BUILT_IN.iterdir()) < 2_000_000


def test_hrnet_is_the_papers_and_a_folders_staged_copy_agrees_with_it(tmp_path, monkeypatch):
    network = folder.build_network("hrnet")
    assert network.count_params() == 7_488_852
    pixels = scene((160, 128))[0]
    inputs = (pixels / pixels.mean(axis=(0, 1)) - 1)[None].astype(np.float32)
    rng = np.random.default_rng(0)
    for layer in (layer for layer in network.layers if hasattr(layer, "beta")):
        layer.momentum = 0  # settle the statistics, or every output is 0 or 1
        layer.beta.assign(rng.normal(0, 0.2, layer.beta.shape))
    network(inputs, training=True)
    folder.save_model(network, tmp_path / "deep", trained_on="nothing")
    for name, side in (("FRONT_TILES", 48), ("HEAD_TILES", 16)):  # so that there are seams
        monkeypatch.setattr(hrnet_cpu, name, (side, getattr(hrnet_cpu, name)[1]))
    p4dask.run(save(tmp_path / "a.png", pixels), tmp_path / "store", methods=[tmp_path / "deep"])
    expected = np.asarray(network(inputs))[0, ..., 0]
    assert expected.std() > 0.02
    np.testing.assert_allclose(
        plain(tmp_path / "store", "a").deep_probability, expected, atol=0.003
    )


def test_on_a_gpu_keras_takes_patches_of_one_shape_together(tmp_path, monkeypatch):
    pixels = scene((64, 3600), radius=8)[0]
    pixels[:33, :201] = 0
    image = p4dask.open_image(save(tmp_path / "a.png", pixels), reduced_by=4)
    network_of, sizes, results = inference.network_of, [], []

    def counting(model):
        network = network_of(model)
        return lambda x: sizes.append(len(x)) or network(x)

    monkeypatch.setattr(inference, "network_of", counting)
    for on_gpu in (False, True):
        monkeypatch.setattr(inference, "maps_on_gpu", lambda on_gpu=on_gpu: on_gpu)
        results.append(p4dask.predict(image)["cnn_probability"].to_numpy())
    assert sizes == [1] * 4 + [1, 2, 1]
    assert results[0].max() > 0.5
    np.testing.assert_allclose(*results, atol=1.01 / 253)


def test_without_a_gpu_the_default_job_never_loads_keras(tmp_path):
    code = "import sys, p4dask; p4dask.run(*sys.argv[1:]); print('keras' in sys.modules)"
    image = save(tmp_path / "a.png", scene((64, 64))[0])
    command = [sys.executable, "-c", code, image, tmp_path / "store"]
    assert subprocess.check_output(command, env=os.environ | {"PATH": ""}, text=True) == "False\n"
    assert "cnn" in plain(tmp_path / "store", "a")


def test_workers_take_one_gpu_each(monkeypatch):
    def devices():
        start_backend()
        return os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-absent,GPU-lacking")
    with local_cluster(2) as cluster:
        tasks = [cluster.client.submit(devices, workers=[name], pure=False) for name in (0, 1)]
        assert cluster.client.gather(tasks) == ["GPU-absent", "GPU-lacking"]


def test_a_model_is_loaded_once_per_process(tmp_path, copy):
    describe(copy, threshold=0.7)
    image = save(tmp_path / "a.png", scene((5000, 100))[0])
    before = inference._load_once.cache_info().misses
    p4dask.run(image, tmp_path / "store", methods=[f"strict={copy}"], block_rows=1024)
    assert inference._load_once.cache_info().misses == before + 1
    stored = plain(tmp_path / "store", "a")
    np.testing.assert_array_equal(stored["strict"], stored["strict_probability"] > 0.7)


def test_one_band_is_enough(tmp_path):
    pixels = scene((800, 800), radius=30)[0]
    masks = [
        p4dask.predict(p4dask.open_image(save(tmp_path / name, bands)))["cnn"].to_numpy()
        for name, bands in (("colour.png", pixels), ("red.png", pixels[..., 0]))
    ]
    assert 2 * (masks[0] & masks[1]).sum() / (masks[0].sum() + masks[1].sum()) > 0.9


@pytest.mark.parametrize(
    "changes",
    [{"architecture": "os.system"}, {"format_version": 2}, {"halo": 100}, {"threshold": "high"}],
    ids=str,
)
def test_a_bad_description_is_refused(copy, changes):
    describe(copy, **changes)
    with pytest.raises(p4dask.P4daskError, match=f"model.json: {next(iter(changes))} is"):
        folder.read_model(copy)


@pytest.mark.parametrize(
    "fault", ["pickle", "shape", "nan", "complex", "vast", "absent", "extra", "cut"]
)
def test_bad_weights_are_refused_and_the_old_layer_stays(tmp_path, copy, fault):
    image, store = save(tmp_path / "a.png", scene((64, 64))[0]), tmp_path / "store"
    p4dask.run(image, store, methods=[copy])
    before = plain(store, "a")
    weights = dict(np.load(copy / "weights.npz"))
    key = "down0.kernel"
    if fault == "absent":
        del weights[key]
    elif fault == "vast":
        weights |= {name: weights[name] * 1e20 for name in (key, "level0.kernel", "down1.kernel")}
    elif fault == "extra":
        weights["other.kernel"] = weights[key]
    elif fault != "cut":
        bad = {"pickle": np.array([print]), "shape": np.ones(3), "nan": weights[key] * np.nan}
        weights[key] = (bad | {"complex": weights[key] * 1j})[fault]
    np.savez(copy / "weights.npz", **weights)
    if fault == "cut":
        (copy / "weights.npz").write_bytes(b"PK")
    with pytest.raises(p4dask.P4daskError, match=r"weights\.npz: not usable"):
        p4dask.run(image, store, methods=[copy])
    assert plain(store, "a").identical(before)


@pytest.mark.parametrize("name", ["image", "Catalog", "isodata", "cnn", "a_probability", "../up"])
def test_a_layer_name_that_clashes_is_refused(tmp_path, copy, survey, name):
    with pytest.raises(p4dask.P4daskError, match="layer name"):
        p4dask.run(survey[0], tmp_path / "store", methods=[f"{name}={copy}"])
    assert not (tmp_path / "store").exists()
