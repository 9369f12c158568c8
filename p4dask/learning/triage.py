"""Choosing the tiles that are worth a volunteer's time, and those worth a second look."""

import io
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from PIL import Image

from p4dask.analysis.text import save_csv
from p4dask.analysis.tile_scores import check_share
from p4dask.clusters.needs import Needs
from p4dask.clusters.placement import Placement
from p4dask.errors import P4daskError
from p4dask.geometry import box_bands, cut, reduced_area
from p4dask.jobs.costs import NETWORK_PROCESS_BYTES
from p4dask.jobs.progress import Progress
from p4dask.jobs.runner import Runner
from p4dask.kernels.counts import COUNTS
from p4dask.lazy.backend import start_backend
from p4dask.lazy.blocks import stack
from p4dask.lazy.counts import count
from p4dask.lazy.methods import ISODATA, network_bands, predict
from p4dask.lazy.names import PROBABILITY
from p4dask.lazy.truth import tiles_of
from p4dask.learning.material import EDGES, tile_table
from p4dask.learning.train import model_folder
from p4dask.models.classifier import Classifier, confidences, read_classifier
from p4dask.models.folder import BUILT_IN, DESCRIPTION, has_seen
from p4dask.sources.locations import Location, Where
from p4dask.store import files
from p4dask.store.manifest import IMAGE
from p4dask.store.outputs import OutputFolder
from p4dask.store.survey import Survey, open_survey

log = logging.getLogger(__name__)

# For a network's layer. It is low because a deposit that no volunteer sees is lost for good.
LAYER_THRESHOLD = 0.2
MOST_TO_REVIEW = 200
_NEEDS = Needs(NETWORK_PROCESS_BYTES, 12 * 10**8, largest="Triage")
_OBSERVATIONS_AT_ONCE = 8


def triage(
    store: Where,
    out: Where,
    *,
    method: Where = BUILT_IN,
    threshold: float | None = None,
    names: Iterable[str] | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Rank the tiles of a store's observations (or those in `names`) by the chance of a deposit.

    `method` is a tile classifier's folder, or a network's layer. Tiles at or above `threshold`, by
    default the classifier's own, are saved in `out/subjects` with a Zooniverse `manifest.csv`.
    `out/review.csv` lists those on which model and catalog disagree most. The ranking is returned,
    and saved as `out/tiles.csv`.
    """
    return rank_and_save(
        store, out, method, threshold, names, Placement.of(cluster, workers), progress
    )


def rank_and_save(
    store: Where,
    out: Where,
    method: Where,
    threshold: float | None,
    names: Iterable[str] | None,
    placement: Placement,
    progress: bool,
) -> pd.DataFrame:
    check_share("threshold", threshold)
    survey = open_survey(store, names=[names] if isinstance(names, str) else names)
    output, ranker = OutputFolder(model_folder(out), "triage"), _ranker(survey, method)
    costs = {name: {"tiles": float(np.prod(survey.manifests[name].shape))} for name in survey}
    with placement.start(_NEEDS) as cluster, Progress(costs, progress) as shown:
        runner, tables, order = Runner.on(cluster), [], list(survey)
        for some in cut(len(order), _OBSERVATIONS_AT_ONCE):
            tables += runner.compute([_rank(survey, name, ranker) for name in order[some.slice]])
            for name in order[some.slice]:
                shown.finish(name)
        tiles = pd.concat(tables, ignore_index=True)
        if tiles.empty:
            raise P4daskError(f"{store}: no observation holds a whole tile of 840 x 648 with data.")
        if threshold is not None:
            tiles["threshold"] = threshold
        ties = ["predicted_px"] if "predicted_px" in tiles else []
        tiles = tiles.sort_values(["confidence", *ties], ascending=False, ignore_index=True)
        tiles.insert(0, "rank", tiles.index + 1)
        tiles["kept"] = (tiles["confidence"] >= tiles["threshold"]).astype(int)
        tiles["filename"] = [_file_name(row) if row.kept else None for row in tiles.itertuples()]

        kept = tiles[tiles["kept"] == 1]
        lists = {"tiles.csv": tiles, "subjects/manifest.csv": _manifest(kept, survey)}
        if "disagreement" in tiles:
            worst = tiles[tiles["disagreement"] > 0].nlargest(MOST_TO_REVIEW, "disagreement")
            lists["review.csv"] = worst
        output.replace_with([*lists, *("subjects/" + kept["filename"])])
        for name, rows in kept.groupby("obsid"):
            runner.compute(_save(survey, name, rows, output.path / "subjects"))
    for file, table in lists.items():
        save_csv(table, output.path / file)
    return tiles


def _ranker(survey: Survey, method: Where) -> Classifier | str:
    lacking = [
        n for n, each in survey.manifests.items() if f"{method}{PROBABILITY}" not in each.nodes
    ]
    if method == BUILT_IN or not lacking:
        return str(method)
    if (Path(method) / DESCRIPTION).exists():
        return read_classifier(method)
    raise P4daskError(
        f"{method}: is no classifier's folder, and no network's layer of {lacking[0]}."
    )


def _rank(survey: Survey, name: str, ranker: Classifier | str) -> Delayed:
    observation, manifest = survey[name], survey.manifests[name]
    region = str(manifest.attrs.get("roi_name", ""))
    tiles = tile_table(tiles_of(observation), manifest.reduced_by).assign(obsid=name, region=region)
    measure: _Classify | _Peak
    if isinstance(ranker, Classifier):
        image = observation["image"].data[network_bands(observation)]
        planes = stack(image, observation["valid"].data, observation["colour"].data)
        seen = has_seen(ranker.seen, name, manifest.fingerprint_of(IMAGE))
        threshold, measure, layer = ranker.threshold_in(region), _Classify(ranker), "valid"
    else:
        if ranker not in observation:
            observation = predict(observation, BUILT_IN)
        planes, seen = (
            observation[ranker + PROBABILITY].data,
            observation[ranker].attrs["trained_on"],
        )
        smallest = reduced_area(ISODATA["smallest_px"], manifest.reduced_by)
        threshold, measure, layer = LAYER_THRESHOLD, _Peak(smallest), ranker
    boxes = tiles[EDGES].to_numpy()
    bands = list(box_bands(boxes, manifest.shape[1]))
    found = [
        dask.delayed(measure, name="measure")(planes[..., rows.slice, :], own)
        for _, rows, own in bands
    ]
    tiles = tiles.assign(confidence=0.0, threshold=threshold, trained_on=int(seen))
    finish = _Table(tiles, [band[0] for band in bands], layer != "valid", "catalog" in observation)
    return dask.delayed(finish, name="tiles")(found, count(observation, [layer], boxes)[0])


@dataclass(frozen=True, eq=False)
class _Classify:
    model: Classifier

    def __call__(self, planes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        start_backend()
        return confidences(self.model, planes, boxes).mean(axis=1)


@dataclass(frozen=True, eq=False)
class _Peak:
    """The probability that a tile's best `smallest` pixels all reach: one speck is no deposit."""

    smallest: int

    def __call__(self, probability: np.ndarray, boxes: np.ndarray) -> list[float]:
        tiles = [probability[t:b, x:r].ravel() for x, t, r, b in np.maximum(boxes, 0)]
        return [
            np.partition(t, -self.smallest)[-self.smallest] if len(t) >= self.smallest else 0
            for t in tiles
        ]


@dataclass(frozen=True, eq=False)
class _Table:
    tiles: pd.DataFrame
    indices: list[np.ndarray]
    has_mask: bool
    has_truth: bool

    def __call__(self, found: list[np.ndarray], counts: np.ndarray) -> pd.DataFrame:
        tiles, px = self.tiles.copy(), pd.DataFrame(counts, columns=COUNTS)
        for indices, values in zip(self.indices, found, strict=True):
            tiles.loc[indices, "confidence"] = np.float64(values)
        if self.has_mask:
            tiles["predicted_px"] = px["predicted_px"]
        if self.has_truth:
            labelled = px[["tp", "fp", "fn", "tn"]].sum(axis=1).replace(0, np.nan)
            tiles["catalog_px"] = (px["tp"] + px["fn"]).astype("Int64").where(labelled.notna())
            tiles["marked"] = tiles["catalog_px"].clip(upper=1)
            apart = (tiles["confidence"] - tiles["marked"].astype(float)).abs()
            tiles["disagreement"] = (px["fp"] + px["fn"]) / labelled if self.has_mask else apart
        front = ["obsid", "tile_id", "region", "confidence"]
        return tiles.loc[px["valid_px"] > 0, [*front, *tiles.columns.drop(front)]]


def _file_name(tile: Any) -> str:
    """Named by place, since a tile's id is someone's text and need not be safe in a path."""
    return f"{re.sub(r'^[-=+@]', '_', tile.obsid)}_x{tile.left}_y{tile.top}.jpg"


def _manifest(kept: pd.DataFrame, survey: Survey) -> pd.DataFrame:
    """Zooniverse hides columns that start with # from volunteers, who must not be swayed."""
    table = kept[["filename", "obsid", "tile_id", "region"]].copy()
    known = survey.observations.loc[kept["obsid"]].reindex(columns=["time", "ls", "reduced_by"])
    table[["time", "ls"]] = known[["time", "ls"]].to_numpy()
    for name, edges in (("x_hirise", ["left", "right"]), ("y_hirise", ["top", "bottom"])):
        table[name] = kept[edges].mean(axis=1) * known["reduced_by"].to_numpy()
    return table.assign(
        **{"#rank": kept["rank"], "#confidence": kept["confidence"]}
    ).infer_objects()


def _save(survey: Survey, name: str, tiles: pd.DataFrame, folder: Path) -> list[Delayed]:
    image, paths = survey[name]["image"].data, [str(folder / file) for file in tiles["filename"]]
    return [
        dask.delayed(_save_band)(image[:, rows.slice], boxes, [paths[i] for i in indices])
        for indices, rows, boxes in box_bands(tiles[EDGES].to_numpy(), image.shape[1])
    ]


def _save_band(image: np.ndarray, boxes: np.ndarray, paths: list[str]) -> None:
    picture = Image.fromarray(image[0] if len(image) == 1 else np.dstack(list(image)))
    for box, path in zip(boxes.tolist(), paths, strict=True):
        buffer = io.BytesIO()  # at this quality even pure noise is under Zooniverse's 1 MB
        picture.crop(box).save(buffer, "JPEG", quality=92)
        files.put(Location(path), buffer.getvalue())
