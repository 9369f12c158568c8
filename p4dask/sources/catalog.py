"""The Planet Four catalog: a folder of tables, told apart by the role in each name."""

import re
from dataclasses import dataclass, field, replace

import numpy as np

from p4dask.errors import P4daskError
from p4dask.geometry import MARKING_COLUMNS, Tiles, tile_centres
from p4dask.sources.locations import Location, Where
from p4dask.sources.metadata import Metadata, read_metadata
from p4dask.sources.products import observation_key
from p4dask.sources.tables import SUFFIXES, Table, read_table

_ROLES = {
    "fan": "fans?",
    "blotch": "blotch(es)?",
    "deposits": "deposits?",  # our own, with both kinds in one table
    "tile_coords": "tile.?coords",
    "region_names": "region.?names",
    "metadata": "(?<!edrindex_)metadata",  # v3.1's EDRINDEX table describes raw CCD channels
}
_PLACE, _LENGTH = (-1e6, 1e6), (0, 1e5)
_POSITION = {"image_x": _PLACE, "image_y": _PLACE, "angle": (-720, 720)}
_SHAPES: dict[str, dict[str, tuple[float, float]]] = {
    "fan": {**_POSITION, "distance": _LENGTH, "spread": (0, 180)},
    "blotch": {**_POSITION, "radius_1": _LENGTH, "radius_2": _LENGTH},
}
_NO_MARKINGS = np.empty((0, len(MARKING_COLUMNS)))
# The paper's regions for three observations that the published table leaves unknown.
_PAPER_REGIONS = {
    "ESP_012620_0975": "Buffalo",
    "ESP_012277_0975": "Buffalo",
    "ESP_012348_0975": "Taichung",
}


@dataclass(frozen=True, eq=False)
class Truth:
    """What the volunteers made of one observation: `markings` (n, 7), and its tiles if listed."""

    markings: np.ndarray
    tiles: Tiles | None


@dataclass
class Catalog:
    """Markings, tiles, metadata and the faults of bad rows, each by `observation_key`."""

    markings: dict[str, np.ndarray] = field(default_factory=dict)
    tiles: dict[str, Tiles] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=Metadata)
    problems: dict[str, str] = field(default_factory=dict)

    def truth_of(self, name: str) -> Truth | None:
        """None unless a marking or a tile names the observation. A bad row of its raises."""
        key = observation_key(name)
        if key in self.problems:
            raise P4daskError(self.problems[key])
        if key not in self.markings and key not in self.tiles:
            return None
        return Truth(self.markings.get(key, _NO_MARKINGS), self.tiles.get(key))


def read_catalog(folder: Where | Location) -> Catalog:
    """Read the `fan`, `blotch`, `tile_coords`, `metadata` and `region_names` tables of a folder.

    Each is optional, and may be CSV, zipped CSV or Parquet. A table of `deposits`, in the folder or
    named in its place, holds both fans and blotches.
    """
    catalog = Catalog()
    for role, location in _find_tables(Location.of(folder)).items():
        if role in ("region_names", "metadata"):
            metadata = read_metadata(location)
            for obsid, row in metadata.rows.items():
                if role == "region_names" and obsid in _PAPER_REGIONS:
                    row.setdefault("roi_name", _PAPER_REGIONS[obsid])
                catalog.metadata.rows.setdefault(obsid, {}).update(row)
            problems = metadata.problems
        else:
            table = read_table(location)
            if role == "tile_coords":
                catalog.tiles = _tiles(table)
            else:
                for kind, rows in _by_kind(table) if role == "deposits" else [(role, table)]:
                    for obsid, more in _markings(rows, _SHAPES[kind]).items():
                        known = catalog.markings.get(obsid, _NO_MARKINGS)
                        catalog.markings[obsid] = np.vstack([known, more])
            problems = table.problems
        catalog.problems = problems | catalog.problems
    return catalog


def _find_tables(folder: Location) -> dict[str, Location]:
    if not folder.is_folder():
        if folder.name.lower().endswith(SUFFIXES) and read_table(folder).has(*MARKING_COLUMNS):
            return {"deposits": folder}
        raise P4daskError(f"{folder}: is a file. Name the folder that holds the catalog's tables.")
    tables: dict[str, Location] = {}
    unreadable: dict[str, Location] = {}
    for file in folder.children()[0]:
        name = file.name.lower()
        roles = [r for r, word in _ROLES.items() if re.search(f"(?<![a-z]){word}(?![a-z])", name)]
        if not roles or name.startswith((".", "~$")):
            continue
        if not name.endswith(SUFFIXES):
            if name.endswith((".xls", ".xlsx", ".ods", ".gz")):
                unreadable[roles[0]] = file
            continue
        if roles[:2] == ["fan", "blotch"]:
            raise P4daskError(f"{file}: is named for both fans and blotches. Use a table for each.")
        if roles[0] in tables:
            raise P4daskError(
                f"{folder}: {tables[roles[0]].name} and {file.name} are both {roles[0]} tables. "
                "Keep one."
            )
        tables[roles[0]] = file
    for role, file in unreadable.items():
        if role not in tables:  # passing over it would score against half a catalog
            raise P4daskError(f"{file}: save this table as CSV, zipped CSV or Parquet.")
    if "deposits" in tables and (rivals := sorted(tables.keys() & _SHAPES.keys())):
        names = tables["deposits"].name, tables[rivals[0]].name
        raise P4daskError(f"{folder}: {' and '.join(names)} both hold markings. Keep one.")
    if not tables:
        raise P4daskError(f"{folder}: holds no table named for any of {', '.join(_ROLES)}.")
    return {role: tables[role] for role in _ROLES if role in tables}


def _by_kind(table: Table) -> list[tuple[str, Table]]:
    """The rows with a `distance` are fans. The parts record their problems in the whole."""
    if not table.require(*MARKING_COLUMNS):
        return []
    is_fan = table.cells["distance"].notna()
    return [
        (kind, replace(table, cells=table.cells[rows], obsids=table.obsids[rows]))
        for kind, rows in (("fan", is_fan), ("blotch", ~is_fan))
        if rows.any()
    ]


def _markings(table: Table, limits: dict[str, tuple[float, float]]) -> dict[str, np.ndarray]:
    if not table.require(*limits):
        return {}
    numbers = table.numbers(limits, required=True).reindex(columns=MARKING_COLUMNS)
    # In a fixed order, so that sorting a table changes no fingerprint.
    numbers = numbers.sort_values(list(MARKING_COLUMNS))
    return {obsid: rows.to_numpy() for obsid, rows in numbers.groupby(table.obsids)}


def _tiles(table: Table) -> dict[str, Tiles]:
    numbered = table.has("x_tile", "y_tile") and not table.has("x_hirise", "y_hirise")
    columns = ["x_tile", "y_tile"] if numbered else ["x_hirise", "y_hirise"]
    if not table.require("tile_id", *columns):
        return {}
    frame = table.numbers(dict.fromkeys(columns, _PLACE), required=True)
    frame["id"] = table.cells["tile_id"]
    table.complain(frame["id"].isna(), "tile_id", "and every tile needs one")
    moved = frame["id"].duplicated() & ~frame.duplicated()
    table.complain(moved, "tile_id", "which an earlier row puts elsewhere")
    tiles = {}
    for obsid, rows in frame.drop_duplicates().sort_values(columns).groupby(table.obsids):
        places = rows[columns].to_numpy()
        tiles[obsid] = Tiles(rows["id"].tolist(), tile_centres(places) if numbered else places)
    return tiles
