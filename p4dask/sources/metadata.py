"""Tables with one row per observation: its region, scale, season and so on."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from p4dask.errors import P4daskError
from p4dask.sources.locations import Location
from p4dask.sources.products import observation_key
from p4dask.sources.tables import read_table

# The published tables' names for what p4dask calls otherwise.
_ALIASES = {
    "region": "roi_name",
    "solar_longitude": "ls",
    "l_s": "ls",
    "start_time": "time",
    "my": "mars_year",
    "image_center_latitude": "latitude",
    "lat_ind": "latitude",
    "image_center_longitude": "longitude",
    "lon_ind": "longitude",
    "of_tiles": "tile_count",
}
_NUMBERS: dict[str, tuple[float, float]] = {
    "map_scale": (0.01, 1000),
    "north_azimuth": (-360, 360),
    "ls": (0, 360),
    "mars_year": (1, 1000),
    "latitude": (-90, 90),
    "longitude": (-360, 360),
}
_NOT_A_REGION = "unknown"
_SAME_REGION = {"Spider_Evo": "Schenectady"}


@dataclass
class Metadata:
    """Values by observation and column, and a message for each observation with a bad row."""

    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    def of(self, name: str) -> dict[str, Any]:
        """One observation's values. A bad row of its raises."""
        key = observation_key(name)
        if key in self.problems:
            raise P4daskError(self.problems[key])
        return self.rows.get(key, {})


def read_metadata(location: Location) -> Metadata:
    """Read a table keyed by `obsid` or `OBSERVATION_ID`. Blank cells say nothing."""
    table = read_table(location)
    columns: dict[str, str] = {}
    for column in table.cells:
        name = _ALIASES.get(column, column)
        columns[column if name in columns or table.has(name) else name] = column

    limits = {columns[name]: _NUMBERS[name] for name in _NUMBERS if name in columns}
    numbers = table.numbers(limits, required=False)
    frame = pd.DataFrame(index=table.cells.index)
    for name, column in columns.items():
        cells = table.cells[column]
        if column in limits:
            frame[name] = numbers[column]
        elif name == "time":
            frame[name] = table.times(column)
        elif name == "roi_name":
            frame[name] = cells.mask(cells.str.lower() == _NOT_A_REGION).replace(_SAME_REGION)
        else:
            frame[name] = table.numbers_or_text(column)
        first = frame[name].groupby(table.obsids).transform("first")
        conflict = frame[name].notna() & (frame[name] != first)
        table.complain(conflict, column, "unlike in an earlier row for the same observation")

    rows: dict[str, dict[str, Any]] = {}
    for obsid, row in zip(table.obsids, frame.to_dict("index").values(), strict=True):
        rows.setdefault(obsid, {}).update({k: _plain(k, v) for k, v in row.items() if pd.notna(v)})
    return Metadata(rows, table.problems)


def _plain(name: str, value: Any) -> Any:
    return int(value) if name in ("mars_year", "tile_count") and isinstance(value, float) else value
