"""Masks, single deposits and winds against the volunteers'."""

from pathlib import Path

import numpy as np
import pandas as pd
from pictures import save_picture
from running import ALTERATIONS, METHOD, Models
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import p4dask
from p4dask.analysis import intervals
from p4dask.geometry import MARKING_COLUMNS
from p4dask.kernels import ellipses, shapes
from p4dask.kernels.directions import circular_mean, difference
from p4dask.lazy.cells import count_cells

FAN_FREE, SLOPED, SLOPE = "ESP_011472_1225", "PSP_003092_0985", np.s_[350:850, :450]
# Centres match within the radius of the volunteers' marking, or of their smallest one.
SMALLEST_RADIUS_PX = 10
NEARBY_PX, FEWEST_FANS = 1000, 7


def labelled_tiles(data: Path, models: Models) -> None:
    source = data / "labelled"
    regions = pd.read_csv(source / "observations.csv", index_col="obsid")["roi_name"]
    images = {source / f"images/{k}.png": v for k, v in regions.items() if models.is_for(v)}
    given = {"catalog": source / "catalog", "masks": source / "masks"}
    given["metadata"] = source / "observations.csv"
    survey = models.run("labelled", images, ["isodata"], **given)
    print(p4dask.metrics(survey)[["method", "scored", "dice", "precision", "recall"]])
    print(p4dask.metrics(survey, "image").pivot(index="obsid", columns="method", values="dice"))
    for name, change in ALTERATIONS.items():
        other = models.run(
            f"labelled_{name}", models.altered(f"{name}_tiles", images, change), **given
        )
        print(f"{name}: Dice {p4dask.metrics(other)['dice'].item():.3f}")

    found = p4dask.deposits(survey, METHOD, progress=False)
    theirs = pd.concat(map(pd.read_csv, [source / "shapes.csv", *source.glob("catalog/*")]))
    counts, fans = {}, []
    for name in survey:
        ours = found[found["obsid"] == name]
        save_picture(survey[name], ours, models.work / f"{name}.png")
        if len(marked := theirs[theirs["obsid"] == name]):
            a, b = matched(*(table[list(MARKING_COLUMNS)].to_numpy() for table in (marked, ours)))
            counts[name] = {"matched": len(a), "marked": len(marked), "found": len(ours)}
            vent = np.hypot(*(a[:, :2] - b[:, :2]).T) / a[:, 3]
            pairs = {"direction": np.abs(difference(a[:, 2], b[:, 2])), "vent": vent}
            fans.append(pd.DataFrame(pairs).assign(tile=name, ours=b[:, 3]).dropna(subset="vent"))
    table = pd.DataFrame(counts).T
    table.loc["all"] = table.sum()
    print(table.eval("f1 = 2 * matched / (marked + found)"))
    both = (fans := pd.concat(fans)).dropna()
    print(
        f"Of {len(fans)} matched fans, {len(both)} are called fans: "
        f"{both['direction'].median():.1f} degrees off, "
        f"{(both['direction'] > 90).mean():.1%} reversed, "
        f"and the vent {both['vent'].median():.2f} of the length off"
    )
    print(both.groupby("tile")[["direction", "vent"]].agg(["size", "median"]))


def matched(theirs: np.ndarray, ours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair two sets of markings one to one, by their centres."""
    reach = np.maximum(ellipses.from_markings(theirs)["radius"], SMALLEST_RADIUS_PX)
    apart = cdist(shapes.centres(theirs), shapes.centres(ours)) / reach[:, None]
    i, j = linear_sum_assignment(np.where(apart <= 1, apart, len(theirs) + 1))
    return theirs[i[apart[i, j] <= 1]], ours[j[apart[i, j] <= 1]]


def tenth_size(data: Path, mosaics: Path, models: Models) -> None:
    table = data / "tenth/observations.csv"
    known = pd.read_csv(table, index_col="OBSERVATION_ID")
    known = known[known["roi_name"].map(models.is_for)]
    known["coverage"] = known["catalog_px"] / known["labelled_px"]
    known["with_fans"] = pd.read_csv(data / "tenth/tiles.csv").groupby("obsid")["fans"].mean()
    covered, sparse = known["tile_share"] >= 0.9, known["coverage"] < 0.01

    def run(store: str, chosen: pd.Series, change=None) -> tuple[p4dask.Survey, pd.DataFrame]:
        images = {mosaics / f"{k}.png": v for k, v in known["roi_name"][chosen].items()}
        images = models.altered(f"{store}_images", images, change) if change else images
        beside = [] if change else ["isodata"]
        survey = models.run(store, images, beside, metadata=table, reduced_by=10)
        return survey, p4dask.metrics(survey, "image")

    def ratios(scores: pd.DataFrame) -> pd.DataFrame:
        areas = 100 * scores.pivot(index="obsid", columns="method", values="predicted_px")
        areas["paper_hrnet"] = known["paper_hrnet_px"]
        return areas.div(known["catalog_px"], axis=0)

    survey, scores = run("tenth", covered | sparse | (known["with_fans"] > 0.5))
    errors = np.log(ratio := ratios(scores))[covered].abs()
    print(f"\nArea error, {covered.sum()} well covered\n{errors.agg(['median', 'max'])}")
    print(
        errors.groupby(known["roi_name"]).median().join(known[covered]["roi_name"].value_counts())
    )
    print(f"Area ratio, {sparse.sum()} sparse\n{ratio[sparse].agg(['min', 'median', 'max'])}")
    for name, change in ALTERATIONS.items():
        other = np.log(ratios(run(name, covered, change)[1])[METHOD]).abs()
        print(f"{name}: area error {other.median():.3f}")
    check_intervals(survey, scores.set_index("obsid"), known[covered | sparse])

    found = p4dask.deposits(survey, METHOD, progress=False)
    areas = found.pivot_table("area_px", "obsid", "kind", "sum", fill_value=0)
    kinds = pd.read_csv(data / "catalog/coverage_by_kind.csv", index_col="obsid")
    share = kinds.eval("fan_fraction / (fan_fraction + blotch_fraction)")
    off = (areas["fan"] / areas.sum(axis=1) - share).reindex(known.index)[covered].abs()
    print(f"The fans' share is off by {off.median():.3f}, and at worst by {off.max():.3f}")
    winds(data, survey, found, known.index[known["with_fans"] > 0.5])
    known.join(ratio).assign(share_off=off).to_csv(models.work / "tenth.csv")


def check_intervals(survey: p4dask.Survey, scores: pd.DataFrame, known: pd.DataFrame) -> None:
    """Print each method's errors for `analysis.intervals`, and how often its intervals hold."""
    for method, rows in scores.loc[known.index].groupby("method"):
        truth = known["catalog_px"] / 100 / rows["valid_px"]
        error = intervals.MethodError.between(rows["coverage"].to_numpy(), truth.to_numpy())
        held = []
        for name in known.index:
            cells = count_cells(survey[name], [method]).compute().query("valid > 0")
            marked, seen = cells.groupby("y")[[method, "valid"]].sum().to_numpy().T
            low, high = intervals.interval(intervals.resampled(marked, seen, 0), error)
            held.append(low <= truth[name] <= high)
        print(
            f"{method}: {error} holds the catalog's coverage for {np.mean(held):.0%} of {len(held)}"
        )


def winds(data: Path, survey: p4dask.Survey, found: pd.DataFrame, with_fans: pd.Index) -> None:
    angles = p4dask.wind(survey, method=METHOD, progress=False).set_index("obsid")["angle"]
    print(f"{angles[with_fans].count()} of {len(with_fans)} images with fans get a direction")
    for name, theirs in pd.read_csv(data / "tenth/fans.csv").groupby("obsid"):
        if name in survey and len(theirs) >= FEWEST_FANS:
            ours = found.query("obsid == @name and kind == 'fan' and direction_confidence >= 0.5")
            near = cdist(*(t[["image_x", "image_y"]] for t in (ours, theirs))).min(1) < NEARBY_PX
            own = np.array([angles[name], circular_mean(ours["angle"][near])])
            whole, nearby = np.abs(difference(own, circular_mean(theirs["angle"])))
            print(
                f"{name}, {len(theirs)} fans: the image {whole:.1f} off, ours nearby {nearby:.1f}"
            )


def browse_strips(data: Path, models: Models) -> None:
    """The fan-free strip is in no region, so every fold is tried on it."""
    bare, sloped = (data / f"browse/{name}_RGB.NOMAP.browse.jpg" for name in (FAN_FREE, SLOPED))
    survey = models.run("slope", {sloped: "Inca_City"}, ["isodata"])
    for method in ("isodata", METHOD):
        print(f"{method} marks {float(survey[SLOPED][method][SLOPE].mean()):.2%} of the dark slope")
    p4dask.plot_overlay(survey[SLOPED].isel(y=slice(1400))).savefig(models.work / "slope.png")
    p4dask.run(bare, models.work / "bare", methods=["isodata", *models.seen], progress=False)
    print(
        "Marked of the fan-free strip\n",
        p4dask.metrics(models.work / "bare")[["method", "coverage"]].to_string(
            float_format="{:.3%}".format
        ),
    )
