"""An observation's region, scale, season and so on: from tables, and what follows from them."""

import logging
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pandas as pd

from p4dask import mars
from p4dask.errors import P4daskError
from p4dask.sources.locations import Location
from p4dask.sources.products import observation_key, orbit_of
from p4dask.sources.tables import Table, read_table

log = logging.getLogger(__name__)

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
_POINTS = ("sub_spacecraft", "minimum", "maximum", *(f"corner{n}" for n in range(1, 5)))
_NUMBERS: dict[str, tuple[float, float]] = {
    "map_scale": (0.01, 1000),
    "north_azimuth": (-360, 360),
    "ls": (0, 360),
    "mars_year": (1, 1000),
    "latitude": (-90, 90),
    "longitude": (-360, 360),
    "pixel_area_m2": (1e-4, 1e6),
    "tile_count": (1, 1e5),
    "catalog_px": (0, 1e12),
    "labelled_px": (0, 1e12),
    "emission_angle": (0, 90),
    "phase_angle": (0, 180),
    "local_time": (0, 24),
    **{f"{point}_latitude": (-90, 90) for point in _POINTS},
    **{f"{point}_longitude": (-360, 360) for point in _POINTS},
}
# A table with any of these is from the RDR index, whose north and scale are those of a map.
_OF_THE_INDEX = ("file_name_specification", "map_projection_type", "minimum_latitude")
_NOT_A_REGION = "unknown"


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
    for column in table.cells.columns.difference(_of_a_map(table), sort=False):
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
            frame[name] = cells.mask(cells.str.lower() == _NOT_A_REGION).replace(mars.SAME_REGION)
        else:
            frame[name] = table.numbers_or_text(column)
        first = frame[name].groupby(table.obsids).transform("first")
        conflict = frame[name].notna() & (frame[name] != first)
        table.complain(conflict, column, "unlike in an earlier row for the same observation")

    rows: dict[str, dict[str, Any]] = {}
    for obsid, row in zip(table.obsids, frame.to_dict("index").values(), strict=True):
        rows.setdefault(obsid, {}).update({k: _plain(k, v) for k, v in row.items() if pd.notna(v)})
    return Metadata(rows, table.problems)


def _of_a_map(table: Table) -> list[str]:
    """The columns of an index's table that describe the map-projected product, not ours."""
    if any(map(table.has, (*_OF_THE_INDEX, "corner1_latitude"))):
        misfits = ["north_azimuth", "map_scale"]
    else:
        misfits = ["north_azimuth"] * table.has("sub_spacecraft_latitude")
    if misfits := list(filter(table.has, misfits)):
        log.warning(
            "%s: is from the PDS index, whose %s does not fit NOMAP images, and is passed over",
            *(table.location, " or ".join(misfits)),
        )
    return misfits


def derive(name: str, known: dict[str, Any]) -> dict[str, Any]:
    """What `known` lacks and implies: the season from the time, and the region from the place.

    With no time, the orbit number gives an estimate, and `estimated` names what rests on it.

    >>> derive("ESP_011296_0975", {"ls": 178.8})
    {'time': '2008-12-23T16:15:50', 'mars_year': 29, 'estimated': 'time mars_year'}
    """
    found: dict[str, Any] = {}
    if "time" in known:
        time: datetime | None = datetime.fromisoformat(known["time"])
    else:
        time = mars.time_of_orbit(orbit_of(name) or 0)
    if time:
        year, ls = mars.season(time)
        found = {"time": time.isoformat(timespec="seconds"), "mars_year": year, "ls": round(ls, 3)}
        found = {key: value for key, value in found.items() if key not in known}
        if "time" in found:
            found["estimated"] = " ".join(found)
    if not {"latitude", "longitude"} & known.keys():
        found |= _centre(known)
    known = known | found
    if "roi_name" not in known and {"latitude", "longitude"} <= known.keys():
        region = mars.region_at(known["latitude"], known["longitude"])
        found |= {"roi_name": region} if region else {}
    return found


def _centre(known: dict[str, Any]) -> dict[str, float]:
    """From the index's bounds, if it has them."""
    ends = ("minimum", "maximum")
    box: Any = [known.get(f"{end}_{axis}") for axis in ("latitude", "longitude") for end in ends]
    if not all(isinstance(edge, float) for edge in box):
        return {}
    return dict(zip(("latitude", "longitude"), mars.centre(*box), strict=True))


def _plain(name: str, value: Any) -> Any:
    return int(value) if name in ("mars_year", "tile_count") and isinstance(value, float) else value
