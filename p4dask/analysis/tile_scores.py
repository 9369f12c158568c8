"""How well confidences tell marked tiles from empty ones, and where to put the threshold."""

import math

import numpy as np
import pandas as pd

from p4dask.errors import P4daskError
from p4dask.kernels.counts import COUNTS, ratios
from p4dask.mars import spelt_alike
from p4dask.sources.locations import Location, Where
from p4dask.sources.tile_tables import read_confidences

USUAL_RECALL = 0.95


def threshold_for(recall: float, marked: pd.Series, confidence: pd.Series) -> float:
    """The highest threshold at or above which this share of the marked tiles lies.

    >>> threshold_for(0.75, pd.Series([1, 1, 1, 1, 0]), pd.Series([0.1, 0.3, 0.8, 0.9, 0.2]))
    0.3
    """
    check_share("recall", recall)
    ranked = np.sort(confidence[marked == 1])[::-1]
    if not len(ranked):
        raise P4daskError("No tile to pick a threshold from is marked.")
    return float(ranked[max(math.ceil(round(recall * len(ranked), 9)) - 1, 0)])


def check_share(name: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise P4daskError(f"The {name} is {value}, and must be from 0 to 1.")


def auc(marked: pd.Series, confidence: pd.Series) -> float:
    """The chance that a marked tile outranks an empty one, ties counting half; NaN without both."""
    positives, negatives = int((marked == 1).sum()), int((marked == 0).sum())
    wins = confidence.rank()[marked == 1].sum() - positives * (positives + 1) / 2
    return wins / (positives * negatives) if positives and negatives else math.nan


def recall_curve(tiles: pd.DataFrame) -> pd.DataFrame:
    """`recall` and `specificity` at every `threshold` that changes them."""
    at = pd.crosstab(tiles["confidence"], tiles["marked"]).reindex(columns=[0, 1], fill_value=0)
    kept = at[::-1].cumsum() / at.sum()
    curve = pd.DataFrame({"recall": kept[1], "specificity": 1 - kept[0]})
    return curve.rename_axis("threshold").reset_index()


def evaluate_tiles(
    tiles: pd.DataFrame | Where,
    by: str = "all",
    *,
    threshold: float | None = None,
    recall: float | None = None,
) -> pd.DataFrame:
    """AUC and the confusion table, `by` "all" or "region", for a table of tiles or its file.

    The table has `region`, `marked` (0 or 1) and `confidence`; a file may have `confidence_0`,
    `confidence_1`, ... to average instead. A tile is kept if its confidence is at least
    `threshold`; or else each region gets the threshold that gives `recall` on the other regions.
    With neither, the table's own `threshold` column decides, or failing that a recall of 0.95.
    """
    if by not in ("all", "region"):
        raise P4daskError(f"Tile scores go by all or region, not by {by!r}.")
    if threshold is not None and recall is not None:
        raise P4daskError("Give a threshold or a recall, not both.")
    check_share("threshold", threshold)
    if not isinstance(tiles, pd.DataFrame):
        tiles = read_confidences(Location.of(tiles))
    tiles = tiles.dropna(subset="marked").reset_index(drop=True)
    tiles["region"] = spelt_alike(tiles["region"].fillna("").astype(str))
    if tiles.empty:
        raise P4daskError("No tile has a label to score against.")
    if threshold is not None:
        tiles = tiles.assign(threshold=threshold)
    elif recall is not None or "threshold" not in tiles:
        chosen = _from_other_regions(tiles, USUAL_RECALL if recall is None else recall)
        tiles = tiles.assign(threshold=tiles["region"].map(chosen))
    if by == "all":
        return pd.DataFrame([_scores(tiles)])
    return pd.DataFrame([{"region": key} | _scores(rows) for key, rows in tiles.groupby("region")])


def _from_other_regions(tiles: pd.DataFrame, recall: float) -> dict[str, float]:
    if tiles["region"].nunique() < 2:
        raise P4daskError("With one region, no other is left to pick a threshold from. Give one.")
    others = {region: tiles["region"] != region for region in tiles["region"].unique()}
    return {
        region: threshold_for(recall, tiles["marked"][rest], tiles["confidence"][rest])
        for region, rest in others.items()
    }


def _scores(tiles: pd.DataFrame) -> dict[str, float]:
    kept, marked = tiles["confidence"] >= tiles["threshold"], tiles["marked"] == 1
    cases = {"tp": kept & marked, "fp": kept & ~marked, "fn": ~kept & marked, "tn": ~kept & ~marked}
    counts = {name: int(case.sum()) for name, case in cases.items()}
    scores = ratios(dict.fromkeys(COUNTS, 0) | counts)
    return {
        "tiles": len(tiles),
        "auc": auc(tiles["marked"], tiles["confidence"]),
        "threshold": tiles["threshold"].iloc[0] if tiles["threshold"].nunique() == 1 else math.nan,
        **counts,
        **{name: float(scores[name]) for name in ("recall", "specificity", "precision")},
    }
