"""Training and cross-validation: what is learnt, what is resumed, and what never leaks."""

import json
import os
import shutil
import signal
from itertools import product
from types import SimpleNamespace

import dask
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import p4dask
from p4dask.jobs.runner import Runner
from p4dask.learning.material import find_material
from p4dask.models import folder, recipes
from p4dask.models.recipes import Recipe
from p4dask.models.sampling import Sampler
from tests.helpers import blotch, fan, plain, save, scene, snapshot, write_catalog, write_survey
from tests.processes import until

QUICK = {"steps": 6, "batch": 2, "patch": 64}
REGIONS = {"a": "North", "b": "north", "c": "../South", "d": ""}


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    root = tmp_path_factory.mktemp("given")
    images, catalog = write_survey(root, dict.fromkeys(REGIONS, (700, 900)), ".tif")
    pd.Series(REGIONS, name="roi_name").rename_axis("obsid").to_csv(catalog / "metadata.csv")
    p4dask.run(images, root / "store", catalog=catalog, methods=[])
    return SimpleNamespace(images=images, catalog=catalog, store=root / "store")


@pytest.fixture
def store(given, tmp_path):
    return shutil.copytree(given.store, tmp_path / "store")


def weights(model):
    return np.concatenate([each.ravel() for each in np.load(model / "weights.npz").values()])


def test_crossval_learns_and_a_score_on_trained_on_ground_is_marked(given, store, tmp_path):
    table = p4dask.crossval(store, steps=120, batch=4, patch=96)
    assert table["region"].tolist() == ["../South", "North"]
    assert (table["dice"] > 0.8).all()
    assert table["trained_on"].tolist() == [0, 0]
    assert "cnn_cv" not in plain(store, "d")
    models = sorted((store / "models/cnn_cv").glob("without_*"))
    seen = [json.loads((m / "model.json").read_text())["observations"] for m in models]
    assert [[each["name"] for each in listed] for listed in seen] == [["c"], ["a", "b"]]
    losses = pd.read_csv(models[0] / "loss.csv")["network_0"]
    assert losses[-20:].mean() < losses[:5].mean() - 0.5  # soft targets keep it far above 0
    assert (models[0] / "loss.png").stat().st_size > 10_000

    before = snapshot(store)
    assert p4dask.crossval(store, steps=120, batch=4, patch=96).equals(table)
    assert snapshot(store) == before

    shutil.copy(given.images / "c.tif", tmp_path / "renamed.tif")
    p4dask.run([store, tmp_path / "renamed.tif"], store, methods=[f"mine={models[0]}"])
    by_image = p4dask.metrics(store, "image").query("method == 'mine'")
    assert by_image.query("trained_on == 1")["obsid"].tolist() == ["c", "renamed"]
    assert p4dask.metrics(store)["trained_on"].tolist() == [0, 2]
    lazy = p4dask.predict(p4dask.open_image(given.images / "c.tif"), models[0])
    assert p4dask.metrics(lazy)["trained_on"].tolist() == [1]


def test_fine_tuning_learns_a_users_own_outlines(tmp_path):
    """This user rings every deposit widely."""
    scenes = {name: scene((1200, 1580), seed, radius=25) for seed, name in enumerate("ab")}
    for name, (pixels, markings) in scenes.items():
        markings[:, [3, 5, 6]] *= 1.6
        save(tmp_path / f"images/{name}.tif", pixels)
    catalog = write_catalog(tmp_path / "catalog", {k: v[1] for k, v in scenes.items()})
    p4dask.run(tmp_path / "images/a.tif", tmp_path / "store", catalog=catalog, methods=[])
    tuned = p4dask.train(tmp_path / "store", tmp_path / "tuned", start="cnn", steps=60, batch=4)

    unseen = p4dask.rasterize(p4dask.open_image(tmp_path / "images/b.tif"), catalog)
    dice = p4dask.metrics(p4dask.predict(p4dask.predict(unseen), tuned))["dice"]
    assert dice[1] > dice[0] + 0.1
    assert folder.read_model(tuned).seen > folder.read_model("cnn").seen | {"A"}


def test_fine_tuning_learns_a_catalogs_kinds_and_directions(tmp_path):
    """This catalog calls every round spot a fan that points to its bright rim."""
    for seed, name in enumerate("ab"):
        rng, (y, x) = np.random.default_rng(seed), np.mgrid[:700, :900] + 0.5
        pixels, markings = rng.normal(150, 3, x.shape), []
        for centre in (complex(*xy) for xy in product(range(40, 840, 60), range(40, 640, 60))):
            heading = np.exp(1j * np.radians(angle := 120 if seed else rng.uniform(0, 360)))
            pixels[abs(x + 1j * y - centre - 7 * heading) < 9] = 200
            pixels[abs(x + 1j * y - centre) < 11] = 60
            vent = centre - 14 * heading
            markings.append(fan(vent.real, vent.imag, angle, 26, 80))
        image = save(tmp_path / f"{name}.png", np.uint8(pixels))
        catalog = write_catalog(tmp_path / "catalog", {name: markings})
        (catalog / "metadata.csv").write_text(f"obsid,map_scale\n{name},1\n")
        methods = [tmp_path / "tuned", "cnn"] if seed else []
        p4dask.run(image, tmp_path / name, catalog=catalog, methods=methods)
        if not seed:
            recipe = {"steps": 250, "patch": 64, "rate": 0.002}
            p4dask.train(tmp_path / name, tmp_path / "tuned", start="cnn", **recipe)
    before, after = (p4dask.deposits(tmp_path / "b", method) for method in ("cnn", "tuned"))
    assert (before["kind"] == "fan").mean() < 0.5
    assert len(after.query("kind == 'fan' and 105 < angle < 135")) > 0.9 * len(markings)


def test_a_model_that_learnt_only_masks_leaves_single_deposits_to_the_built_in_one(tmp_path):
    pixels = scene((600, 600))[0]
    masks = save(tmp_path / "masks/a.png", np.uint8(pixels[..., 0] < 100)).parent
    p4dask.run(save(tmp_path / "a.png", pixels), store := tmp_path / "store", masks=masks)
    model = p4dask.train(store, tmp_path / "mine", start="cnn", **QUICK)
    p4dask.run(store, store, methods=[model])
    assert [path.name for path in store.glob("a.zarr/markings/*/")] == ["cnn"]
    assert (p4dask.deposits(store, "mine")["kind"] == "fan").any()


def test_crossval_refuses_to_start_from_a_model_that_saw_a_region(store, tmp_path):
    (tmp_path / "regions.csv").write_text("obsid,roi_name\nc,ithaca\n")
    p4dask.run(store, store, metadata=tmp_path / "regions.csv", methods=[])
    with pytest.raises(p4dask.P4daskError, match="cnn: has seen ithaca"):
        p4dask.crossval(store, start="cnn")


def test_nothing_of_a_fold_comes_from_its_left_out_region(given, store, tmp_path):
    """Change all that South has: its own fold stays the same, bit for bit, and North's does not."""
    other = tmp_path / "other"
    images = shutil.copytree(given.images, tmp_path / "images")
    save(images / "c.tif", 255 - scene((1300, 850), seed=9)[0])
    p4dask.run(images, other, catalog=given.catalog, methods=[])
    catalog = write_catalog(tmp_path / "catalog", {"c": [blotch(400, 300, 200, 100)]})
    p4dask.run(other, other, catalog=catalog, methods=[])
    folds = []
    for each in (store, other):
        p4dask.crossval(each, **QUICK)
        folds.append(sorted((each / "models/cnn_cv").glob("without_*")))
    (north, south), (other_north, other_south) = folds
    np.testing.assert_array_equal(weights(south), weights(other_south))
    assert (south / "model.json").read_text() == (other_south / "model.json").read_text()
    assert not np.array_equal(weights(north), weights(other_north))


@pytest.mark.parametrize("command", ["train", "crossval"])
def test_a_killed_training_resumes_to_the_same_weights(stage, store, tmp_path, command):
    out, settings = tmp_path / "killed", {"steps": 100, "batch": 2, "patch": 64}
    options = [f"--{name}={value}" for name, value in settings.items()]
    options += ["--workers=1"] * (command == "crossval")
    eager = {"DASK_P4DASK__CHECKPOINT_INTERVAL": "100ms"}
    process = stage.start(command, store, "--out", out, *options, **eager)
    checkpoint = until(lambda: next(out.rglob("checkpoint-0.npz"), None))
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    model, saved = checkpoint.parent, dict(np.load(checkpoint))
    with pytest.raises(p4dask.P4daskError, match="has not finished"):
        folder.read_model(model)
    saved["losses"][0] = 99  # survives only if the run goes on from here
    np.savez(checkpoint, **saved)

    with dask.config.set({"p4dask.claim-lapse": "0.5s"}):
        for place in (out, tmp_path / "unbroken"):
            getattr(p4dask, command)(store, place, **settings)
    unbroken = tmp_path / "unbroken" / model.relative_to(out)
    assert pd.read_csv(model / "loss.csv")["network_0"][0] == 99
    assert sorted(snapshot(model)) == sorted(snapshot(unbroken))
    if command == "train":  # a worker has another number of threads, and so other rounding
        np.testing.assert_allclose(weights(model), weights(unbroken), atol=1e-5)


def test_patches_come_from_valid_labelled_ground_at_three_scales(tmp_path):
    """Discs of radius 8 at 0.5 m. Unlabelled ground is black, and the left is missing."""
    pixels = np.full((1400, 900, 4), 255, np.uint8)
    discs = [blotch(x, y, 8, 8) for x in range(20, 900, 40) for y in range(20, 1400, 40)]
    y, x = np.mgrid[:1400, :900] + 0.5
    pixels[np.hypot(x % 40 - 20, y % 40 - 20) < 8, :3] = 100
    pixels[1196:, :, :3] = pixels[:, 840:, :3] = 10
    pixels[:, :200, 3] = 0
    catalog = write_catalog(tmp_path / "catalog", {"a": discs})
    p4dask.run(save(tmp_path / "a.png", pixels), tmp_path / "store", catalog=catalog, methods=[])
    (lesson,) = find_material(tmp_path / "store", None, "").scan(Runner())
    assert lesson.usable_px == 640 * 1196

    sampler, radii = Sampler("hrnet", [lesson.ground], 30, 160, [0]), set()
    for turn in range(30):
        inputs, target = sampler.assemble(turn, sampler.samples(turn, 0))
        brightness = (inputs[..., 0] + 1) * lesson.ground.means[0]
        usable, marked = target[..., 1] == 1, target[..., 0] == 1
        assert usable.any(axis=(1, 2)).all()
        assert brightness[usable].min() > 99
        assert brightness[usable & marked].max() < 179  # halfway from 100 to 255
        assert brightness[usable & ~marked].min() > 176
        areas = np.bincount(ndimage.label(marked[0])[0].ravel())[1:]
        radii.add(round(np.sqrt(areas.max() / np.pi)))
    assert radii == {4, 8, 16}


def test_all_eight_flips_and_turns_occur(tmp_path):
    y, x = np.mgrid[:600, :600]
    save(tmp_path / "in/a.png", (20 + x // 4 + y // 12).astype(np.uint8))
    masks = save(tmp_path / "masks/a.png", np.uint8(x > y)).parent
    p4dask.run(tmp_path / "in", tmp_path / "store", masks=masks, methods=[])
    (lesson,) = find_material(tmp_path / "store", None, "").scan(Runner())
    sampler, seen = Sampler("hrnet", [lesson.ground], 4, 64, [0]), set()
    for turn in range(30):
        for patch in sampler.assemble(turn, sampler.samples(turn, 0))[0][..., 0]:
            down, across = patch[-1, 0] - patch[0, 0], patch[0, -1] - patch[0, 0]
            seen.add((down > 0, across > 0, abs(down) > abs(across)))
    assert len(seen) == 8


def test_hrnets_default_recipe_is_the_papers():
    recipe = Recipe("hrnet").completed(on_gpu=True)
    assert recipe.sizes == (28_000, 20, 512)
    network = folder.build_network("hrnet")
    recipes.compile_network(network, recipe)
    assert network.optimizer.momentum == 0.9
    kernels = [np.asarray(v) for v in network.weights if v.name == "kernel"]
    penalty = 1e-4 * sum(np.square(kernel).sum() for kernel in kernels)
    assert sum(map(float, network.losses)) == pytest.approx(penalty, rel=1e-4)


def test_soft_jaccard_pools_the_batch_and_ignores_what_is_not_usable():
    rng = np.random.default_rng(0)
    truth, usable = rng.random((2, 3, 90, 90, 1)) < [[[[[0.2]]]], [[[[0.7]]]]]
    chance = rng.random((3, 90, 90, 1), np.float32) ** np.float32([1, 4, 9])[:, None, None, None]
    t, p = truth[usable], chance[usable]
    target = np.concatenate([truth, usable], axis=-1).astype(np.float32)
    expected = 1 - (t * p).sum() / (t + p - t * p).sum()
    assert float(recipes.soft_jaccard(target, chance)) == pytest.approx(expected, abs=1e-3)


def test_what_cannot_be_learnt_from_is_refused_with_what_is_missing(tmp_path, store):
    def refused(cause, function, *args, **options):
        with pytest.raises(p4dask.P4daskError, match=cause):
            function(*args, **options)
        assert not (tmp_path / "out").exists()

    new, out = tmp_path / "new", tmp_path / "out"
    p4dask.run(save(tmp_path / "a.png", scene((300, 300))[0]), new, methods=[])
    refused("no observation has truth", p4dask.train, new, out)
    masks = save(tmp_path / "masks/a.png", np.eye(300, dtype=np.uint8)).parent
    p4dask.run(new, new, masks=masks, methods=[])
    refused("90,000 pixels are valid and labelled, and 262,144 are", p4dask.train, new, out)
    refused("two regions, and no observation with truth has one", p4dask.crossval, new, out)
    p4dask.run(save(tmp_path / "a.png", scene((600, 600))[0]), new, methods=[])
    p4dask.run(new, new, masks=save(masks / "a.png", np.zeros((600, 600), "u1")).parent, methods=[])
    refused("none of it is marked", p4dask.train, new, out)
    refused("from 2 to the 2 regions", p4dask.crossval, store, out, folds=3)
    refused("clashes", p4dask.crossval, store, out, name="cnn")
    refused("multiple of 32", p4dask.train, store, out, patch=100)
    refused("--recall is for --architecture resnet50", p4dask.train, store, out, recall=0.9)
    shutil.rmtree(store / "c.zarr")
    refused("two regions, and only North has truth", p4dask.crossval, store, out)


def test_a_folder_with_anything_else_in_it_is_left_alone(store, tmp_path):
    out = p4dask.train(store, tmp_path / "model", **QUICK)
    before = snapshot(tmp_path)
    p4dask.train(store, out, **QUICK)
    with pytest.raises(p4dask.P4daskError, match="holds a model made from other data or settings"):
        p4dask.train(store, out, **QUICK, seed=1)
    with pytest.raises(p4dask.P4daskError, match="was not written by"):
        p4dask.train(store, tmp_path, **QUICK)
    assert snapshot(tmp_path) == before
