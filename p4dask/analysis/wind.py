"""The wind that fans record, by image, tile or region."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from p4dask.analysis.deposits import countable, deposit_tables, with_layer
from p4dask.clusters.placement import Placement
from p4dask.errors import P4daskError, some_of
from p4dask.kernels.directions import circular_spread, prevailing
from p4dask.sources.locations import Where
from p4dask.store.survey import Survey, as_survey, read_tiles

log = logging.getLogger(__name__)

KEYS = {"image": "obsid", "tile": "tile_id", "region": "region"}
# This share of blotches and shadows may pass for fans, and agree by the sun or by their long axes.
_FALSE_FANS = 0.1
# Below this, the network could not tell a fan's vent from its tip.
_SURE_ENOUGH = 0.5
_COLUMNS = [
    *("method", "angle", "azimuth", "confidence", "fans", "spread", "length_m", "length_px"),
    *("second_angle", "second_azimuth", "second_share", "deposits", "reduced_by"),
]
# All that wind needs of a deposit, when many observations' are held at once.
FOR_WIND = [
    "direction_confidence",
    "angle",
    "azimuth",
    "distance",
    "area_px",
    "area_m2",
    "reduced_by",
]

Tables = Iterable[tuple[str, pd.DataFrame]]


def wind(
    survey: Survey | Where,
    by: str = "image",
    method: str | None = None,
    *,
    cluster: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """The table that `p4dask wind` prints, `by` "image", "tile" or "region".

    `method` is a layer, by default `cnn`, or "catalog" for the volunteers' own fans. A direction is
    NaN where the fans show none, and an azimuth also where north is not known.
    """
    survey, method = with_layer(as_survey(survey), method)
    tables = deposit_tables(survey, method, Placement.of(cluster, workers), progress)
    return wind_table(survey, method, by, tables)


def pointing(deposits: pd.DataFrame) -> pd.DataFrame:
    """The fans whose direction counts."""
    return deposits[
        deposits["distance"].notna() & (deposits["direction_confidence"] >= _SURE_ENOUGH)
    ]


def summarize(deposits: pd.DataFrame, north: float | None = None) -> dict[str, Any]:
    """The wind of one image's deposits, given its `north` or NaN; or else of several's azimuths."""
    fans = pointing(deposits).dropna(subset="azimuth" if north is None else "angle")
    directions = fans["azimuth" if north is None else "angle"].to_numpy()
    found = prevailing(directions, _too_many_to_be_false(len(deposits)))
    metres = np.sqrt(fans["area_m2"] / fans["area_px"]) / fans["reduced_by"]
    row = {
        "confidence": found.confidence,
        "fans": len(fans),
        "spread": circular_spread(directions),
        "length_m": (fans["distance"] * metres).median(),
        "length_px": np.nan if north is None else fans["distance"].median(),
        "second_share": found.second_share,
        "deposits": len(deposits),
    }
    for prefix, direction in (("", found.angle), ("second_", found.second_angle)):
        row[f"{prefix}angle"] = np.nan if north is None else direction
        row[f"{prefix}azimuth"] = (direction - (north or 0)) % 360
    return row


def _too_many_to_be_false(deposits: int) -> int:
    """The fewest agreeing fans that these deposits would give falsely under one time in 100."""
    return int((special.bdtrc(np.arange(deposits), deposits, _FALSE_FANS) >= 0.01).sum()) + 1


def wind_table(survey: Survey, method: str, by: str, tables: Tables) -> pd.DataFrame:
    if by not in KEYS:
        raise P4daskError(f"Wind goes by {', '.join(KEYS)}, not by {by!r}.")
    rows = {"image": _by_image, "tile": _by_tile, "region": _by_region}[by](survey, tables)
    more = {"image": "region", "tile": "obsid", "region": "observations"}[by]
    table = pd.DataFrame(rows, columns=[KEYS[by], *_COLUMNS, more])
    return table.assign(method=method).round(3)


def _by_image(survey: Survey, tables: Tables) -> Iterator[dict[str, Any]]:
    regions = survey.regions
    for name, table in tables:
        row = summarize(countable(table), survey.georeference(name).north_azimuth.value)
        reduced_by = survey.manifests[name].reduced_by
        yield row | {"obsid": name, "region": regions[name], "reduced_by": reduced_by}


def _by_tile(survey: Survey, tables: Tables) -> Iterator[dict[str, Any]]:
    for name, table in tables:
        manifest, north = survey.manifests[name], survey.georeference(name).north_azimuth.value
        tiles, deposits = read_tiles(survey.folders[name], manifest), countable(table)
        centres = deposits[["centre_x", "centre_y"]].to_numpy()
        for tile, box in zip(tiles.ids, tiles.boxes(1), strict=True):
            row = summarize(deposits[((centres >= box[:2]) & (centres < box[2:])).all(1)], north)
            yield row | {"tile_id": tile, "obsid": name, "reduced_by": manifest.reduced_by}


def _by_region(survey: Survey, tables: Tables) -> Iterator[dict[str, Any]]:
    regions = survey.regions
    if not any(regions.values()):
        raise P4daskError("No observation has a region. Give `roi_name` with `run --metadata`.")
    if nowhere := [name for name in survey if not regions[name]]:
        log.warning("%s: left out, for lack of a region", some_of(nowhere))
    groups: dict[tuple[str, float], list[pd.DataFrame]] = {}
    for name, table in tables:
        if regions[name]:
            group = groups.setdefault((regions[name], survey.manifests[name].reduced_by), [])
            if np.isnan((ground := survey.georeference(name)).north_azimuth.value):
                log.warning("%s: left out, for lack of north: %s", name, ground.lack)
                table = table.iloc[:0]
            group.append(countable(table)[FOR_WIND])
    for (region, reduced_by), group in sorted(groups.items()):
        used = sum(len(table) > 0 for table in group)
        row = {"region": region, "reduced_by": reduced_by, "observations": used}
        yield row | summarize(pd.concat(group))
