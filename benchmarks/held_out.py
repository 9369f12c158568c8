"""The built-in model's recipe on ground that it never saw: the figures of docs/model-card.md.

    python benchmarks/held_out.py REFERENCE_DATA TENTH_SIZE_MOSAICS MODELS WORK_FOLDER

MODELS holds fold0, fold1, ... from `pipelines/builtin_cnn --fold N`. Every image is real, and goes
through `run` with the model that left its region out. Overlays are saved in WORK_FOLDER.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import p4dask
from p4dask.analysis import intervals
from p4dask.clusters.local import local_cluster
from p4dask.lazy.cells import count_cells
from p4dask.models.folder import observations_of, read_model

FAN_FREE, SLOPED, SLOPE = "ESP_011472_1225", "PSP_003092_0985", np.s_[350:850, :450]
STRIP_REGIONS = {SLOPED: "Inca_City", "ESP_021522_0930": "Oswego_Edge"}


class Folds:
    def __init__(self, models: Path, work: Path, *beside: str) -> None:
        self.work, self.beside = work, beside
        self.seen = {
            path.parent: {each["region"] for each in observations_of(read_model(path.parent))}
            for path in sorted(models.glob("fold*/model.json"))
        }

    def run(self, store: str, regions: dict[Path, str], **options) -> p4dask.Survey:
        """Map each image with the first model that never saw its region."""
        groups: dict[Path, list[Path]] = {}
        for image, region in regions.items():
            model = next(model for model, seen in self.seen.items() if region not in seen)
            groups.setdefault(model, []).append(image)
        for model, images in groups.items():
            methods = [*self.beside, f"held_out={model}"]
            p4dask.run(images, self.work / store, methods=methods, progress=False, **options)
        return p4dask.open_survey(self.work / store)


def tenth_size(data: Path, mosaics: Path, folds: Folds) -> None:
    table = data / "tenth/observations.csv"
    known = pd.read_csv(table, index_col="OBSERVATION_ID")
    known["coverage"] = known["catalog_px"] / known["labelled_px"]
    covered, sparse = known["tile_share"] >= 0.9, known["coverage"] < 0.01
    images = {mosaics / f"{k}.png": v for k, v in known["roi_name"][covered | sparse].items()}
    survey = folds.run("tenth", images, metadata=table, reduced_by=10)
    scores = p4dask.metrics(survey, "image")
    assert not scores["trained_on"].any()
    print(f"\nTenth size: {covered.sum()} well covered, {sparse.sum()} sparse")
    for method, rows in scores.set_index("obsid").groupby("method"):
        ratio = 100 * rows["predicted_px"] / known["catalog_px"]
        known[method] = ratio
        coverages = pd.DataFrame({"ours": rows["coverage"], "catalog": known["coverage"]})[covered]
        again = (coverages.sample(frac=1, replace=True, random_state=n) for n in range(1000))
        errors = np.log(ratio[covered]).abs()
        spread = [(errors[each.index].median(), each.corr("spearman").iloc[0, 1]) for each in again]
        low, high = np.percentile(spread, [5, 95], axis=0)
        spearman = coverages.corr("spearman").iloc[0, 1]
        print(
            f"{method}: median |ln ratio| {errors.median():.3f} ({low[0]:.2f} to {high[0]:.2f}), "
            f"Spearman {spearman:.3f} ({low[1]:.2f} to {high[1]:.2f}), "
            f"median ratio where sparse {ratio[sparse].median():.2f}"
        )
        both = rows.loc[known.index[covered | sparse]]
        seen = known.loc[both.index, "catalog_px"] / 100 / both["valid_px"]
        error = intervals.MethodError.between(both["coverage"].to_numpy(), seen.to_numpy())
        held = [is_in_interval(survey[name], method, error, seen[name]) for name in both.index]
        print(f"  {error}: the interval holds the catalog's coverage for {np.mean(held):.0%}")
    print(known[covered].groupby("roi_name")["held_out"].agg(["size", "median"]).round(2))
    known.to_csv(folds.work / "tenth.csv")


def is_in_interval(observation, method: str, error: intervals.MethodError, truth: float) -> bool:
    cells = count_cells(observation, [method]).compute().query("valid > 0")
    marked, seen = cells.groupby("y")[[method, "valid"]].sum().to_numpy().T
    low, high = intervals.interval(intervals.resampled(marked, seen, 0), error)
    return low <= truth <= high


def labelled_tiles(data: Path, folds: Folds) -> None:
    source = data / "labelled"
    regions = pd.read_csv(source / "observations.csv", index_col="obsid")["roi_name"]
    images = {path: regions[path.stem] for path in sorted((source / "images").iterdir())}
    truth = {"catalog": source / "catalog", "masks": source / "masks"}
    for scale, metadata in (("assumed", None), ("stated", source / "observations.csv")):
        survey = folds.run(f"labelled_{scale}", images, metadata=metadata, **truth)
        print(f"\nLabelled tiles, pooled, with the map scale {scale}")
        print(p4dask.metrics(survey)[["method", "dice", "precision", "recall"]].round(3))
    save_overlays(survey, folds.work)


def browse_strips(data: Path, folds: Folds) -> None:
    paths = sorted((data / "browse").glob("*.jpg"))
    survey = folds.run("browse", {path: STRIP_REGIONS.get(path.name[:15], "") for path in paths})
    for method in ("isodata", "held_out"):
        bare, slope = survey[FAN_FREE][method], survey[SLOPED][method][SLOPE]
        print(
            f"{method}: marks {float(bare.mean()):.3%} of the fan-free strip, "
            f"and {float(slope.mean()):.2%} of the dark slope"
        )
    save_overlays(survey, folds.work)


def both_sizes(data: Path, folds: Folds) -> None:
    """The tiles' regions are not known, so this one figure may not be held out."""
    (small := folds.work / "small_tiles").mkdir(exist_ok=True)
    for path in (data / "tiles").glob("*.jpg"):
        Image.open(path).resize((84, 65), Image.Resampling.LANCZOS).save(small / f"{path.stem}.png")
    coverages = []
    for folder, reduced_by in ((data / "tiles", 1), (small, 10)):
        images = dict.fromkeys(folder.iterdir(), "")
        survey = folds.run(f"tiles_{reduced_by}", images, reduced_by=reduced_by)
        scores = p4dask.metrics(survey, "image").query("method == 'held_out'")
        coverages.append(scores.set_index("obsid")["coverage"])
    full, tenth = coverages
    apart = np.maximum(full, tenth) / np.minimum(full, tenth) - 1
    print(f"Full size against a tenth: {apart.median():.1%} apart, over {apart.count()} tiles")


def save_overlays(survey: p4dask.Survey, work: Path) -> None:
    for name, observation in survey.items():
        top = observation.isel(y=slice(0, 1400))
        p4dask.plot_overlay(top, f"{name} (real, held out)").savefig(work / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "mosaics", "models", "work"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    folds = Folds(args.models, args.work, "isodata")
    with local_cluster():
        labelled_tiles(args.data, folds)
        browse_strips(args.data, folds)
        both_sizes(args.data, folds)
        tenth_size(args.data, args.mosaics, folds)


if __name__ == "__main__":
    main()
