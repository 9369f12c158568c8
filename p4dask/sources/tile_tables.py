"""Tables with one row per tile: labels to learn from, and a classifier's confidences."""

import re

import pandas as pd

from p4dask.errors import P4daskError
from p4dask.geometry import tile_centres
from p4dask.sources.locations import Location
from p4dask.sources.tables import Table, column_name, read_table

_SPELLINGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def read_labels(location: Location, column: str) -> pd.DataFrame:
    """`obsid`, `tile_id`, the centre as `x` and `y`, and `marked`, where `column` is not blank."""
    table, column = read_table(location), column_name(column)
    numbered = not table.has("x_hirise", "y_hirise")
    place = ["x_tile", "y_tile"] if numbered else ["x_hirise", "y_hirise"]
    table.require("tile_id", *place, column)
    _raise_problems(table)
    places = table.numbers(dict.fromkeys(place, (0, 1e6)), required=True).to_numpy()
    tiles = pd.DataFrame(
        tile_centres(places) if numbered else places, table.obsids.index, ["x", "y"]
    )
    tiles = tiles.assign(obsid=table.obsids, tile_id=table.cells["tile_id"])
    tiles["marked"] = _yes_or_no(table, column)
    table.complain(tiles["tile_id"].isna(), "tile_id", "and every tile needs one")
    differs = tiles.duplicated(["obsid", "tile_id"]) & ~tiles.duplicated()
    table.complain(differs, "tile_id", "which an earlier row places or labels otherwise")
    _raise_problems(table)
    return tiles.dropna().drop_duplicates().sort_values(["obsid", "x", "y"])


def read_confidences(location: Location) -> pd.DataFrame:
    """`region`, `marked`, `confidence` (the networks' mean) and `threshold` if the table has it."""
    table = read_table(location)
    networks = [name for name in table.cells if re.fullmatch(r"confidence_\d+", name)]
    networks = ["confidence"] if table.has("confidence") or not networks else networks
    table.require("marked", *networks)
    _raise_problems(table)
    given = ["threshold"] if table.has("threshold") else []
    numbers = table.numbers(dict.fromkeys(networks + given, (0, 1)), required=True)
    region = next((table.cells[name] for name in ("region", "roi_name") if table.has(name)), "")
    tiles = numbers[given].assign(
        region=region, marked=_yes_or_no(table, "marked"), confidence=numbers[networks].mean(axis=1)
    )
    _raise_problems(table)
    return tiles.fillna({"region": ""})


def _yes_or_no(table: Table, column: str) -> pd.Series:
    table.cells[column] = table.cells[column].str.lower().replace(_SPELLINGS)
    values = table.numbers({column: (0, 1)}, required=False)[column]
    table.complain(values.notna() & ~values.isin([0, 1]), column, "neither 0 nor 1")
    return values


def _raise_problems(table: Table) -> None:
    """Training or scoring on what is left would quietly change the result."""
    for problem in table.problems.values():
        raise P4daskError(problem)
