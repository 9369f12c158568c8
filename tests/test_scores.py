import io

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as oracle

import p4dask
from p4dask.analysis.metrics import Counted, reduce_counts
from p4dask.analysis.text import as_csv, as_table
from p4dask.kernels import shapes
from tests.helpers import blotch, plain, save, scene, write_catalog


def paper_scores(reference, by):
    table = pd.read_csv(reference / "paper/by_image.csv")
    table = table.eval("valid_px = tp + fp + fn + tn").eval("predicted_px = tp + fp")
    columns = ["valid_px", "predicted_px", "tp", "fp", "fn", "tn", "centers", "centers_hit"]
    counted = [
        Counted(
            obsid,
            region,
            1,
            True,
            dict.fromkeys(rows.method, False),
            rows[columns].to_numpy()[:, None],
            [],
        )
        for (obsid, region), rows in table.groupby(["obsid", "region"])
    ]
    return reduce_counts(counted, by).compute()


def test_the_reducer_gives_the_papers_table(reference):
    scores = paper_scores(reference, "all")
    names = ["dice", "precision", "recall", "specificity", "center_overlap"]
    table = scores[names].to_dataframe()[names].round(3)
    assert table.loc["hrnet"].tolist() == [0.615, 0.563, 0.678, 0.968, 0.738]
    assert table.loc["isodata"].tolist() == [0.394, 0.297, 0.585, 0.917, 0.577]
    assert np.exp(-scores["log_area_ratio"]).round(2).to_numpy().tolist() == [1.97, 1.20]
    assert scores["tn"].dtype == np.int64
    assert scores["tn"].min() > 2**32


def test_the_reducer_gives_the_authors_regions(reference):
    theirs = pd.read_csv(reference / "paper/isodata_by_region.csv", index_col="region")
    ours = paper_scores(reference, "region").sel(layer="isodata").to_dataframe()
    assert len(ours) == len(theirs) == 28
    ours["area_ratio"] = np.exp(ours["log_area_ratio"])
    columns = [
        "observations",
        "dice",
        "jaccard",
        "precision",
        "recall",
        "area_ratio",
        "center_overlap",
    ]
    np.testing.assert_allclose(ours.loc[theirs.index, columns].astype(float), theirs, rtol=1e-9)


def test_image_and_tile_scores_agree_with_scikit_learn(tmp_path):
    pixels, markings = scene((1400, 1700))
    pixels[:, 1400:] = 0
    catalog = write_catalog(tmp_path / "catalog", {"a": markings + np.array([6, 0, 0, 0, 0, 0, 0])})
    image = save(tmp_path / "a.png", pixels)
    p4dask.run(image, tmp_path / "store", catalog=catalog, methods=["isodata"], block_rows=1024)
    stored = plain(tmp_path / "store", "a")
    expected = np.zeros((1400, 1700), bool)
    expected[:1196, :1580] = True
    np.testing.assert_array_equal(stored["labelled"], expected)

    by_tile = p4dask.metrics(tmp_path / "store", "tile").set_index("tile_id")
    (by_image,) = p4dask.metrics(tmp_path / "store", "image").itertuples()
    assert list(by_tile.index) == ["a_1_1", "a_1_2", "a_2_1", "a_2_2"]
    assert by_tile["tp"].sum() > by_image.tp
    x, y = np.floor(shapes.centres(markings) + np.array([6, 0])).astype(int).T
    for row, (left, top, right, bottom) in (
        (by_image, (0, 0, 1700, 1400)),
        (by_tile.loc["a_2_2"], (740, 548, 1580, 1196)),
    ):
        part = stored.isel(y=slice(top, bottom), x=slice(left, right))
        scored = (part["valid"] & part["labelled"]).to_numpy() == 1
        pair = part["catalog"].to_numpy()[scored], part["isodata"].to_numpy()[scored]
        assert [row.tn, row.fp, row.fn, row.tp] == oracle.confusion_matrix(*pair).ravel().tolist()
        assert row.dice == pytest.approx(oracle.f1_score(*pair))
        assert row.jaccard == pytest.approx(oracle.jaccard_score(*pair))
        assert row.balanced_accuracy == pytest.approx(oracle.balanced_accuracy_score(*pair))
        assert (row.valid_px, row.predicted_px) == (part["valid"].sum(), part["isodata"].sum())
        keep = (left <= x) & (x < 1400) & (top <= y) & (y < 1196)
        assert row.center_overlap == stored["isodata"].to_numpy()[y[keep], x[keep]].mean()

    lazy = p4dask.isodata(p4dask.rasterize(p4dask.open_image(image), catalog))
    assert p4dask.metrics(lazy, "tile").equals(p4dask.metrics(tmp_path / "store", "tile"))
    crop = p4dask.score(lazy.isel(x=slice(740, 1580), y=slice(548, 1196)), "all").squeeze()
    for name in ("tp", "center_overlap"):
        assert crop[name] == by_tile.loc["a_2_2", name]


def test_no_truth_gives_blanks_and_an_empty_one_gives_undefined_ratios(tmp_path):
    for name in ("unseen", "bare"):
        save(tmp_path / "images" / f"{name}.png", np.full((648, 840), 120, np.uint8))
    catalog = write_catalog(tmp_path / "catalog", {"elsewhere": [blotch(1, 1, 5, 5)]})
    (catalog / "tile_coords.csv").write_text("obsid,tile_id,x_hirise,y_hirise\nbare,T1,420,324\n")
    p4dask.run(tmp_path / "images", tmp_path / "store", catalog=catalog, methods=["isodata"])
    assert "catalog" not in plain(tmp_path / "store", "unseen")
    lines = as_csv(p4dask.metrics(tmp_path / "store", "image")).splitlines()
    assert lines == [
        "obsid,method,valid_px,predicted_px,coverage,tp,fp,fn,tn,recall,precision,specificity,"
        "balanced_accuracy,dice,jaccard,log_area_ratio,center_overlap,reduced_by,region,trained_on",
        "bare,isodata,544320,0,0.0,0,0,0,544320,,,1.0,,,,,,1.0,,0",
        "unseen,isodata,544320,0,0.0,,,,,,,,,,,,,1.0,,0",
    ]
    assert list(p4dask.metrics(tmp_path / "store", "tile").tile_id) == ["T1", "unseen_1_1"]


def test_reductions_are_never_pooled(tmp_path, survey):
    for name, reduced_by in (("a", 1), ("b", 2.5)):
        image = survey[0] / f"{name}.png"
        p4dask.run(image, tmp_path / "store", reduced_by=reduced_by, methods=["isodata"])
    for by in ("all", "region"):
        table = p4dask.metrics(tmp_path / "store", by)
        assert table[["reduced_by", "valid_px"]].to_numpy().tolist() == [[1, 630e3], [2.5, 1170e3]]
        with pytest.raises(p4dask.P4daskError, match="cannot be pooled"):
            p4dask.score(p4dask.open_survey(tmp_path / "store"), by)


def test_users_text_stays_text():
    table = pd.DataFrame({"region": ["=1+1", "a,b", "\x1b[2J[red]"], "value": [-1.0, 2, np.nan]})
    back = pd.read_csv(io.StringIO(as_csv(table)))
    assert back["region"].tolist() == ["'=1+1", "a,b", " [2J[red]"]
    assert back["value"][0] == -1
    assert "\x1b" not in as_table(table)
