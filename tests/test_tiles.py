"""The tile classifier, its scores, and triage."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score, roc_curve

import p4dask
from p4dask.analysis.tile_scores import auc, threshold_for
from p4dask.models import classifier, folder
from tests.helpers import OBSID, blotch, cli, save, scene, snapshot, tiled, write_catalog

CASES = st.lists(st.tuples(st.booleans(), st.integers(0, 9)), max_size=40)


@given(CASES, st.sampled_from([0.5, 0.8, 0.95, 1]))
def test_auc_curve_and_threshold_agree_with_scikit_learn(cases, recall):
    tiles = pd.DataFrame([(0, 3), (1, 4), *cases], columns=["marked", "confidence"], dtype=int)
    marked, confidence = tiles["marked"], tiles["confidence"]
    assert auc(marked, confidence) == pytest.approx(roc_auc_score(marked, confidence))
    false, true, thresholds = roc_curve(marked, confidence, drop_intermediate=False)
    expected = np.column_stack([thresholds, true, 1 - false])[1:]
    np.testing.assert_allclose(p4dask.recall_curve(tiles), expected)
    assert threshold_for(recall, marked, confidence) == thresholds[true >= recall][0]


def test_the_papers_classifier_scores(reference):
    table = reference / "paper/tile_classifier.csv"
    (scores,) = p4dask.evaluate_tiles(table, threshold=0.24).to_dict("records")
    assert round(scores["auc"], 3) == 0.934
    assert [scores[name] for name in ("tn", "fp", "fn", "tp")] == [5388, 4513, 1661, 31342]
    assert p4dask.evaluate_tiles(table, "region")["tiles"].count() == 28


def test_a_regions_threshold_comes_from_the_others(tmp_path):
    rows = ["a;A;yes;0,9;0,7", "a;A;no;0,5;0,5", "b;B;yes;0,2;0,4", "b;B;;0,1;0,1"]
    lines = ["Tiles", "OBSID;Region;Marked;confidence_0;confidence_1", *rows]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    table = p4dask.evaluate_tiles(tmp_path / "t.csv", "region")
    np.testing.assert_allclose(table[["threshold", "fp", "fn"]], [[0.3, 1, 0], [0.8, 0, 1]])


def test_the_features_are_timms_on_a_real_tile(reference, imagenet):
    import keras

    from p4dask.models.resnet import load_imagenet

    expected = json.loads(Path(__file__).with_name("timm_features.json").read_text())
    network = folder.build_network("resnet50")
    load_imagenet(network, imagenet)
    image = np.array(Image.open(reference / "tiles" / expected["tile"])).transpose(2, 0, 1)
    inputs = classifier.features(image, *np.ones((2, *image.shape[1:]), bool))
    ours = keras.Model(network.input, network.get_layer("features").output)(inputs[None])
    assert np.std(expected["every_16th"]) > 0.01
    np.testing.assert_allclose(np.asarray(ours)[0, ::16], expected["every_16th"], atol=2e-4)


def test_a_folds_classifier_and_threshold_owe_nothing_to_its_region(
    imagenet, tmp_path, monkeypatch
):
    """The network is cut down to its first layer here; `test_pipelines` trains the whole."""
    monkeypatch.setattr(classifier, "blocks_for", lambda reduced_by: 0)
    regions = dict(zip("abcdef", "NNNSSS", strict=True))
    pd.Series(regions, name="region").rename_axis("obsid").to_csv(tmp_path / "regions.csv")
    settings = {"steps": 60, "batch": 8, "rate": 0.01, "networks": 2, "per_region": True}
    models = []
    for shift in (0, 10):
        root = tmp_path / str(shift)
        seeds = {name: i + shift * (regions[name] == "S") for i, name in enumerate(regions)}
        markings = {name: tiled(root / f"in/{name}.png", seed, 5) for name, seed in seeds.items()}
        truth = {"catalog": write_catalog(root, markings), "metadata": tmp_path / "regions.csv"}
        p4dask.run(root / "in", root / "store", **truth, reduced_by=5, methods=[])
        scores = p4dask.crossval(root / "store", root / "cv", architecture="resnet50", **settings)
        assert scores["tiles"].tolist() == [48, 48]
        assert (scores["auc"] > 0.95).all()
        models.append([classifier.read_classifier(root / f"cv/without_{r}") for r in "SN"])
    for (ours, theirs), same in zip(zip(*models, strict=True), (True, False), strict=True):
        assert (ours.weights_sha256 == theirs.weights_sha256) == same
        assert (ours.threshold == theirs.threshold) == same

    model = Path(models[1][0].location)
    held_back = pd.read_csv(model / "held_back.csv")
    assert set(held_back["obsid"]) == {"b"}
    assert held_back.query("marked == 1")["confidence"].min() == pytest.approx(
        models[1][0].threshold
    )
    tiles = pd.read_csv(root / "cv/tiles.csv").set_index("tile_id")
    mean = tiles[["confidence_0", "confidence_1"]].mean(axis=1)
    np.testing.assert_allclose(tiles["confidence"], mean)
    ranked = p4dask.triage(root / "store", root / "out", method=model, names=["d"])
    np.testing.assert_allclose(ranked["confidence"], mean[ranked["tile_id"]], atol=1e-5)
    with pytest.raises(p4dask.P4daskError, match="is for `p4dask triage`"):
        p4dask.run(root / "store", root / "store", methods=[model])

    # The same tiles from a table of labels, with the question turned round.
    labels = tiles.reset_index()[["obsid", "tile_id"]].assign(bare=1 - tiles["marked"].to_numpy())
    labels[["x_tile", "y_tile"]] = labels["tile_id"].str.split("_", expand=True)[[1, 2]]
    labels.to_csv(tmp_path / "labels.csv")
    options = {"labels": tmp_path / "labels.csv", "column": "Bare", "architecture": "resnet50"}
    p4dask.train(root / "store", root / "bare", **settings | options | {"networks": 1})
    held_back = pd.read_csv(root / "bare/held_back.csv").set_index("tile_id")
    assert auc(1 - tiles["marked"][held_back.index], held_back["confidence"]) > 0.95


def test_bad_imagenet_weights_are_named(tmp_path):
    with pytest.raises(p4dask.P4daskError, match=r"model\.safetensors: no such file"):
        classifier.pretrained_weights(tmp_path)


@pytest.fixture
def new_year(tmp_path):
    """Six tiles: deposits in the first row, only a catalog's marking in the last."""
    pixels = np.full((1744, 1580, 3), (160, 130, 115), np.uint8)
    pixels[:500], markings = scene((500, 1580))
    rows = [*markings, blotch(1200, 1500, 200, 200)]
    catalog = write_catalog(tmp_path / "catalog", {OBSID: rows})
    (catalog / "metadata.csv").write_text(f"obsid,roi_name\n{OBSID},=1+1\n")
    image = save(tmp_path / f"{OBSID}.png", pixels)
    p4dask.run(image, tmp_path / "store", catalog=catalog, methods=["cnn"])
    return pixels


def test_triage_keeps_the_tiles_with_deposits_and_lists_disagreements(new_year, tmp_path):
    result = cli("triage", tmp_path / "store", "--out", tmp_path / "out", "--workers", 1)
    assert result.stdout.split()[-2:] == ["6", "2"], result.stderr
    manifest = pd.read_csv(tmp_path / "out/subjects/manifest.csv").sort_values("x_hirise")
    assert manifest[["x_hirise", "y_hirise"]].to_numpy().tolist() == [[420, 324], [1160, 324]]
    assert set(manifest["region"]) == {"'=1+1"}
    assert sorted(snapshot(tmp_path / "out/subjects")) == [*manifest["filename"], "manifest.csv"]
    subject = np.asarray(Image.open(tmp_path / "out/subjects" / manifest["filename"].iloc[1]))
    assert np.abs(subject.astype(int) - new_year[:648, 740:]).mean() < 2
    assert pd.read_csv(tmp_path / "out/review.csv")["tile_id"][0] == f"{OBSID}_2_3"


def test_triage_again_replaces_only_its_own_files(new_year, tmp_path):
    store, out = tmp_path / "store", tmp_path / "out"
    stored = p4dask.triage(store, out, threshold=0)
    (out / "subjects/mine.jpg").write_text("mine")
    shutil.rmtree(store)
    p4dask.run(tmp_path / f"{OBSID}.png", store, methods=[])
    fresh = p4dask.triage(store, out)
    np.testing.assert_allclose(fresh["confidence"], stored["confidence"], atol=1e-6)
    assert len(snapshot(out / "subjects")) == 4
    assert not (out / "review.csv").exists()
    with pytest.raises(p4dask.P4daskError, match="was not written by"):
        p4dask.triage(store, tmp_path / "catalog")
    with pytest.raises(p4dask.P4daskError, match="no network's layer"):
        p4dask.triage(store, out, method="isodata")
