import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import p4dask
from p4dask.clusters.local import local_cluster
from p4dask.lazy.backend import load_on_worker
from p4dask.models import folder, heads, inference, runtime
from tests.helpers import plain, save, scene

BUILT_IN = Path(folder.__file__).parent / "builtin"


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(BUILT_IN, tmp_path / "mine"))


def describe(model, **changes):
    path = model / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def predicted(path, pixels, map_scale=1.0, **options):
    image = p4dask.open_image(save(path, pixels), **options).assign_attrs(map_scale=map_scale)
    return p4dask.predict(image).compute()


def dice(a, b):
    a, b = np.asarray(a) == 1, np.asarray(b) == 1
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def test_patches_and_blocks_equal_one_pass_of_keras_over_the_whole_image(tmp_path):
    """At 1 m, the network's pixels are the image's."""
    pixels = scene((1184, 1184), radius=8)[0]
    blockwise = predicted(tmp_path / "a.png", pixels, block_rows=1024)

    whole = np.dstack([pixels[..., 0] / 255, np.ones(pixels.shape[:2])])[None].astype(np.float32)
    planes = folder.load_network(folder.read_model("cnn")).predict_on_batch(whole)[0]
    expected = ndimage.zoom(heads.chance(planes), 2, order=1, mode="nearest", grid_mode=True)
    assert expected[1020:1028].max() > 0.5
    assert expected[:, 1020:1028].max() > 0.5
    np.testing.assert_allclose(blockwise["cnn_probability"], expected, atol=0.5 / 253 + 1e-3)
    np.testing.assert_array_equal(blockwise["cnn"], blockwise["cnn_probability"] > 0.5)


def test_a_crop_gets_the_whole_images_answer(tmp_path):
    pixels = scene((600, 600), radius=10)[0]
    pixels[:40] //= 8  # which would shift any measure of the whole image
    whole = predicted(tmp_path / "a.png", pixels)["cnn"][117:, 61:]
    crop = predicted(tmp_path / "b.png", pixels[117:, 61:])["cnn"]
    assert dice(whole[64:, 64:], crop[64:, 64:]) > 0.95


def test_colour_and_the_display_stretch_do_not_matter(tmp_path):
    pixels = scene((400, 400), radius=10)[0]
    mask = predicted(tmp_path / "a.png", pixels)["cnn"]
    np.testing.assert_array_equal(predicted(tmp_path / "red.png", pixels[..., 0])["cnn"], mask)
    assert dice(predicted(tmp_path / "flat.png", pixels // 4 + 90)["cnn"], mask) > 0.95


def test_the_built_in_model_is_under_5_mb():
    assert 100_000 < sum(file.stat().st_size for file in BUILT_IN.iterdir()) < 5_000_000


def test_hrnet_is_the_papers_and_a_folder_of_it_gives_keras_answer(tmp_path):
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
    p4dask.run(save(tmp_path / "a.png", pixels), tmp_path / "store", methods=[tmp_path / "deep"])
    expected = np.asarray(network(inputs))[0, ..., 0]
    assert expected.std() > 0.02
    np.testing.assert_allclose(
        plain(tmp_path / "store", "a").deep_probability, expected, atol=0.003
    )


def test_a_gpu_is_asked_for_first_where_the_runtime_has_one(monkeypatch):
    library, asked = runtime.onnxruntime, []
    session = library.InferenceSession
    offered = ["AzureExecutionProvider", "CPUExecutionProvider", "CUDAExecutionProvider"]

    def on_the_cpu(graph, options, providers):
        asked.extend(providers)
        return session(graph, options, providers[-1:])

    monkeypatch.setattr(library, "get_available_providers", lambda: offered)
    monkeypatch.setattr(library, "InferenceSession", on_the_cpu)
    folder.load_for_inference(folder.read_model("cnn"))
    assert asked == ["CUDAExecutionProvider", "CPUExecutionProvider"]


def test_mapping_and_wind_load_no_keras_and_leave_no_telemetry(tmp_path):
    code = (
        "import sys, p4dask; p4dask.run(*sys.argv[1:]); p4dask.wind(sys.argv[2], method='isodata');"
        "print({'keras', 'tensorflow', 'onnxruntime'} & set(sys.modules))"
    )
    image, home = save(tmp_path / "a.png", scene((64, 64))[0]), tmp_path / "home"
    home.mkdir()
    command = [sys.executable, "-c", code, image, tmp_path / "store"]
    printed = subprocess.check_output(command, env={"HOME": str(home)}, text=True)
    assert printed == "{'onnxruntime'}\n"
    assert not list(
        home.rglob("*")
    )  # the runtime's telemetry would keep a device's identifier here


def test_workers_take_one_gpu_each(monkeypatch):
    def devices():
        load_on_worker(folder.read_model("cnn"))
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


@pytest.mark.parametrize(
    "changes",
    [{"architecture": "os.system"}, {"format_version": 3}, {"halo": 100}, {"threshold": "high"}],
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
    key = "stem.kernel"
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
