"""The programs of `pipelines/` and the notebooks, run as a user runs them."""

import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest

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
