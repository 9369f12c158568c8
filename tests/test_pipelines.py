"""The programs of `pipelines/` and the notebooks, run as a user runs them."""

import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest

from p4dask.models.folder import observations_of, read_model
from tests.helpers import tiled, write_catalog

ROOT = Path(__file__).parents[1]


def pipeline(name, *args):
    command = [sys.executable, ROOT / "pipelines" / name, *args]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_score_survey(survey, tmp_path):
    pipeline("score_survey.py", survey[0], tmp_path / "results", "--catalog", survey[1])
    assert (pd.read_csv(tmp_path / "results/by_image.csv")["dice"] > 0.7).tolist() == [True] * 4
    assert (tmp_path / "results/b.png").exists()


def test_the_built_in_model_is_rebuilt_from_its_seed_without_the_left_out_regions(
    reference, mosaics, tmp_path
):
    """In small: three observations, of which the fold leaves one out and another is set aside."""
    names, data = ["ESP_011296_0975", "ESP_011351_0945", "ESP_011408_0930"], tmp_path / "data"
    (data / "tenth").mkdir(parents=True)
    for part in ("labelled", "outlined", "catalog", "tenth/observations.csv"):
        (data / part).symlink_to(reference / part)
    tiles = pd.read_csv(reference / "tenth/tiles.csv")
    tiles[tiles["obsid"].isin(names)].to_csv(data / "tenth/tiles.csv")
    small = ["--scenes=6", "--batch=3", "--drawn-steps=3", "--outlined-steps=2", "--steps=2"]
    small += ["--shape-steps=2"]
    for work in "ab":
        pipeline("builtin_cnn", data, mosaics, tmp_path / work, "--model=fold0", *small)
    first, second = (read_model(tmp_path / work / "fold0") for work in "ab")
    assert first.weights_sha256 == second.weights_sha256
    assert first.seen & set(names) == {names[0]}
    assert not {"Ithaca", "Pisaq"} & {each["region"] for each in observations_of(first)}


def test_the_paper_from_download_to_figures_in_small(imagenet, archive, tmp_path):
    obsids, markings = [f"ESP_0{12000 + 300 * n}_0950" for n in range(4)], {}
    for seed, obsid in enumerate(obsids):
        browse = tmp_path / f"{obsid}_RGB.NOMAP.browse.jpg"
        markings[obsid] = tiled(browse, seed, 4, width=2048)
        archive.add(browse, label=False)
    catalog = write_catalog(tmp_path / "catalog", markings)
    metadata = {"obsid": obsids, "roi_name": list("AABB"), "map_scale": 0.5}
    pd.DataFrame(metadata).to_csv(catalog / "metadata.csv")
    pipeline("repeat_paper.py", tmp_path / "work", "--small", "--catalog", catalog)

    results = tmp_path / "work/results"
    rows = {path.stem: len(pd.read_csv(path)) for path in results.glob("*.csv")}
    assert rows == {
        "scores_by_all": 2,
        "scores_by_region": 4,
        "scores_by_image": 8,
        "scores_by_tile": 112,  # at 2024 px wide, each picture is high enough for 2 x 7 tiles
        "scores_by_map_scale": 2,
        "scores_by_ls_from": 8,
        "classifier_by_all": 1,
        "classifier_by_region": 2,
    }
    scores = pd.read_csv(results / "scores_by_all.csv")
    assert scores["dice"][0] > 0.5
    assert not scores["trained_on"].any()
    assert len(list(results.glob("*.png"))) == 5


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_runs_and_draws(path, archive, tmp_path):
    archive.ithaca(tmp_path / "scratch")
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
