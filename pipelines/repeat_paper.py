"""Repeat the paper of McDonnell et al., from the download to its tables and figures.

    python pipelines/repeat_paper.py WORK_FOLDER [--cluster slurm] [--workers N] [--small]

In full it downloads 39 GB and trains 28 HRNets and 84 ResNet-50s: that is work for a cluster with
GPUs. Stop it whenever you like; run again, it goes on. `--small` takes the same road in minutes, on
browse images of two regions with a few steps of training, and its scores mean nothing.
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import p4dask

SCORES = ["dice", "precision", "recall", "log_area_ratio"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--catalog", type=Path, help="a catalog's folder, in place of a download")
    parser.add_argument("--cluster", default="local")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    downloads, store, results = (args.work / name for name in ("hirise", "store", "results"))
    where = {"cluster": args.cluster, "workers": args.workers}

    catalog = args.catalog or downloads / "catalog_v1.1"
    if not args.catalog:
        p4dask.fetch([], downloads, catalog="v1.1")
    p4dask.fetch(choose(catalog, args.small), downloads, browse=args.small)
    p4dask.run(downloads, store, catalog=catalog, methods=["isodata"], **where)

    segmenter = {"architecture": "hrnet"}
    classifier = {"architecture": "resnet50"}
    if args.small:
        segmenter = {"architecture": "cnn", "steps": 30, "batch": 4, "patch": 64}
        classifier |= {"steps": 2, "batch": 2, "networks": 1}
    p4dask.crossval(store, **segmenter, **where)
    p4dask.crossval(store, args.work / "classifiers", **classifier, **where)

    results.mkdir(exist_ok=True)
    report_segmentation(p4dask.open_survey(store), results)
    report_classifier(args.work / "classifiers/tiles.csv", results)
    print(f"Tables and figures: {results}")


def choose(catalog: Path, small: bool) -> list[str]:
    tables = p4dask.read_catalog(catalog)
    obsids = sorted(tables.markings.keys() | tables.tiles.keys())
    if not small:
        return obsids
    # The classifier needs two observations of a region: one to learn from, one for its threshold.
    regions = pd.Series({obsid: tables.metadata.of(obsid).get("roi_name") for obsid in obsids})
    largest = regions[regions.isin(regions.value_counts().index[:2])]
    return list(largest.groupby(largest).tail(2).index)


def report_segmentation(survey: p4dask.Survey, results: Path) -> None:
    tables = {by: p4dask.metrics(survey, by) for by in ("all", "region", "image", "tile")}
    known = survey.observations.assign(ls_from=lambda table: table["ls"] // 10 * 10)
    for key in ("map_scale", "ls_from"):
        parts = {value: p4dask.metrics(survey.select(g.index)) for value, g in known.groupby(key)}
        tables[key] = pd.concat(parts, names=[key]).reset_index(key)
    for by, table in tables.items():
        p4dask.save_csv(table, results / f"scores_by_{by}.csv")

    for by, label in {"region": "", "map_scale": "m per pixel", "ls_from": "Ls, from"}.items():
        figure = Figure((11, 7), layout="constrained")
        for axis, score in zip(figure.subplots(2, 2, sharex=True).flat, SCORES, strict=True):
            wide = tables[by].pivot_table(score, by, "method", dropna=False)
            wide.plot.bar(ax=axis, xlabel=label, ylabel=score)
        figure.savefig(results / f"scores_by_{by}.png")

    figure = Figure((13, 4), layout="constrained")
    areas, seasons, tiles = figure.subplots(1, 3)
    for method, rows in tables["image"].groupby("method"):
        areas.loglog(rows["tp"] + rows["fn"], rows["tp"] + rows["fp"], ".", label=method)
        seasons.plot(known.loc[rows["obsid"], "ls"], rows["dice"], ".")
        own = tables["tile"][tables["tile"]["method"] == method]
        tiles.hist(own["dice"].dropna(), 20, (0, 1), histtype="step")
    areas.axline((1, 1), (10, 10), color="grey", linewidth=0.5)
    areas.set(xlabel="catalog's area per image, px", ylabel="predicted area, px")
    seasons.set(xlabel="Ls", ylabel="Dice per image", ylim=(0, 1))
    tiles.set(xlabel="Dice", ylabel="tiles")
    areas.legend()
    figure.savefig(results / "scores_by_image_and_tile.png")


def report_classifier(tiles: Path, results: Path) -> None:
    for by in ("all", "region"):
        p4dask.save_csv(p4dask.evaluate_tiles(tiles, by), results / f"classifier_by_{by}.csv")
    scores = p4dask.evaluate_tiles(tiles).iloc[0]
    curve = p4dask.recall_curve(pd.read_csv(tiles))
    figure = Figure((5, 5), layout="constrained")
    axis = figure.subplots()
    axis.plot(curve["specificity"], curve["recall"])
    axis.plot(scores["specificity"], scores["recall"], "o", label="at each fold's threshold")
    axis.set(xlabel="specificity", ylabel="recall", title=f"Held out: AUC {scores['auc']:.3f}")
    axis.legend()
    figure.savefig(results / "classifier_recall_specificity.png")


if __name__ == "__main__":  # Dask's workers import this file again
    main()
