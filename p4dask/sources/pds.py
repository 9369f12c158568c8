"""PDS3 files: an observation's label, and the archive's index of all observations."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import pandas as pd

from p4dask import mars
from p4dask.errors import P4daskError
from p4dask.sources.locations import Location
from p4dask.sources.products import observation_key

LABEL_ENDINGS = ("_COLOR.LBL", "_RED.LBL")  # the first is preferred
MAX_LABEL_BYTES = 2**18

_UNBINNED_M = 0.25
_COLOUR_CCDS = slice(4, 6)  # RED4 and RED5
_VIEWING = {
    "ls": "SOLAR_LONGITUDE",
    "local_time": "LOCAL_TIME",
    "incidence_angle": "INCIDENCE_ANGLE",
    "emission_angle": "EMISSION_ANGLE",
    "phase_angle": "PHASE_ANGLE",
}
_LABEL_BOX = (
    *("MINIMUM_LATITUDE", "MAXIMUM_LATITUDE"),
    *("WESTERNMOST_LONGITUDE", "EASTERNMOST_LONGITUDE"),
)
_INDEX_BOX = ("MINIMUM_LATITUDE", "MAXIMUM_LATITUDE", "MINIMUM_LONGITUDE", "MAXIMUM_LONGITUDE")
_NORTHERNMOST_REGION = max(latitude for latitude, _ in mars.REGIONS.values())


def read_label(location: Location, obsid: str) -> dict[str, Any]:
    """An observation's metadata from its RDR label.

    The label's size, scale and `NORTH_AZIMUTH` describe the map-projected product, and are left.
    """
    with _reading(location, "label"):
        label = _parse(location)
        if observation_key(named := label["OBSERVATION_ID"]) != obsid:
            raise P4daskError(f"{location}: is the label of {named}, not of {obsid}.")
        found = {"time": label["TIME_PARAMETERS"]["START_TIME"].strftime("%Y-%m-%dT%H:%M:%S")}
        found |= {k: _number(label["VIEWING_PARAMETERS"].get(v)) for k, v in _VIEWING.items()}
        binnings = label["INSTRUMENT_SETTING_PARAMETERS"]["MRO:BINNING"]
        if used := [n for n in map(_number, binnings[_COLOUR_CCDS]) if n]:
            found |= {"binning": int(min(used)), "map_scale": _UNBINNED_M * min(used)}
        box: Any = [_number(label["IMAGE_MAP_PROJECTION"].get(key)) for key in _LABEL_BOX]
        if None not in box:
            latitude, longitude = mars.centre(*box)
            found |= {"latitude": round(latitude, 4), "longitude": round(longitude, 4)}
    return {key: value for key, value in found.items() if value is not None}


def read_index(label: Location, table: Location) -> pd.DataFrame:
    """The colour observations of Planet Four's regions: obsid, region, mars_year, ls and time."""
    with _reading(label, "index label"):
        layout = _parse(label)["RDR_INDEX_TABLE"]
        columns = {
            column["NAME"]: slice(start := column["START_BYTE"] - 1, start + column["BYTES"])
            for column in layout.getall("COLUMN")
        }
    rows = {}
    with _reading(table, "index"), table.open() as file:
        for line in filter(bytes.strip, file):
            if not line[columns["PRODUCT_ID"]].strip().endswith(b"_COLOR"):
                continue
            box = [float(line[columns[name]]) for name in _INDEX_BOX]
            if box[0] < _NORTHERNMOST_REGION + 1 and (region := mars.region_at(*mars.centre(*box))):
                obsid, time, ls = (
                    line[columns[name]].decode().strip()
                    for name in ("OBSERVATION_ID", "START_TIME", "SOLAR_LONGITUDE")
                )
                year = mars.season(datetime.fromisoformat(time[:19]))[0]
                rows[obsid] = obsid, region, year, float(ls), time[:19]
    return pd.DataFrame(rows.values(), columns=["obsid", "region", "mars_year", "ls", "time"])


def _parse(location: Location) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the optional packages that pvl goes without
        import pvl

    with location.open() as file:
        data = file.read(MAX_LABEL_BYTES + 1)
    if len(data) > MAX_LABEL_BYTES or not data.rstrip().endswith(b"END"):
        raise ValueError(f"it does not close with END within {MAX_LABEL_BYTES:,} bytes")
    return pvl.loads(data.decode("utf-8-sig", "replace"))


def _number(value: Any) -> float | None:
    """Without its unit; None for the archive's ways of saying that there is none."""
    value = getattr(value, "value", value)
    return float(value) if isinstance(value, int | float) and value > -9000 else None


@contextmanager
def _reading(location: Location, what: str) -> Iterator[None]:
    try:
        yield
    except P4daskError:
        raise
    except Exception as error:  # pvl has errors of its own, and a missing key may be any of several
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise P4daskError(
            f"{location}: is not a HiRISE {what}: {cause}. Remove it, or download it again."
        ) from None
