"""Reasons to look at an observation before trusting its coverage, and the user's own exclusions."""

import logging

import pandas as pd

from p4dask.errors import some_of
from p4dask.sources.locations import Location, Where
from p4dask.sources.products import STATED, Product, map_scale_of, observation_key
from p4dask.sources.tables import read_table
from p4dask.store.manifest import Manifest
from p4dask.store.survey import Survey

log = logging.getLogger(__name__)

# The red band's range over its median, and its noise over that range.
_LEAST_CONTRAST, _MOST_NOISE = 0.45, 0.09
_DEAD_SHARE, _GAP_SHARE = 0.35, 0.1
# Methods disagree when their coverages differ by this factor, and by this much.
_FACTOR, _DIFFERENCE = 2, 0.02


def image_flags(manifest: Manifest, cells: pd.DataFrame) -> list[str]:
    """From the table of `lazy.cells.count_cells`."""
    (dark, middle, bright), attrs = cells.attrs["levels"], manifest.attrs
    bands, height, width = manifest.shape
    columns = cells.groupby("x")[["valid", "colour"]].sum()
    whole = columns["colour" if bands > 1 else "valid"]
    dead = whole < 0.02 * columns["valid"].max()
    scale, scale_is = map_scale_of(attrs, width)
    swath = width * manifest.reduced_by * scale / Product(manifest.product).swath_m
    halved = dead.mean() > _DEAD_SHARE or (scale_is == STATED and 0.45 < swath < 0.55)
    flags = {
        "low_contrast": bright - dark < _LEAST_CONTRAST * max(middle, 1),
        "noisy": cells.attrs["noise"] > _MOST_NOISE * (bright - dark),
        "dead_ccd": halved,
        "gaps": not halved and columns["valid"].sum() < (1 - _GAP_SHARE) * height * width,
        "estimated_season": "ls" in attrs.get("estimated", "").split(),
    }
    return [name for name, raised in flags.items() if raised]


def method_flags(manifest: Manifest, cells: pd.DataFrame, method: str) -> list[str]:
    coverages = cells[manifest.methods].sum() / max(cells["valid"].sum(), 1)
    low, high = coverages.min(), coverages.max()
    flags = {
        "methods_disagree": high > _FACTOR * low and high - low > _DIFFERENCE,
        "trained_on": manifest.layers[method].get("seen"),
    }
    return [name for name, raised in flags.items() if raised]


def read_exclusions(path: Where, survey: Survey) -> dict[str, str]:
    """The reason for each observation of the survey that a table of `obsid` and `reason` names."""
    table = read_table(Location.of(path))
    blank = pd.Series(index=table.cells.index, dtype="str")
    reasons = table.cells.get("reason", table.cells.get("reasons", blank)).dropna()
    given = reasons.groupby(table.obsids).agg(lambda each: "; ".join(each.unique()))
    names = {observation_key(name): name for name in survey}
    if strangers := sorted(set(table.obsids) - names.keys()):
        log.warning("%s: names %s, which the store does not hold", path, some_of(strangers))
    return {names[k]: given.get(k, "no reason given") for k in table.obsids if k in names}
