"""The plane of MRO's orbit over a target, which gives an image's north and its pixels' size.

The plane's inclination is fixed, so one number is unknown: the local time of its ascending node.
Each possible time is weighed against whatever is known of the viewing geometry.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from p4dask import mars

GROUND_RADIUS_KM = 3381  # the polar cap stands above the ellipsoid
_ALTITUDE_KM, _NOMINAL_RANGE_KM = 248, 250  # at the latter, an unbinned pixel is 0.25 m across
_INCLINATION, _OBLIQUITY = np.radians([92.65, 25.19])
_MOST_EMISSION = 33  # the spacecraft rolls up to 30 degrees

# Hours. The node stayed near 15:00 through the catalog's years, and has been moved since.
_NODE, _HELD_UNTIL, _NODE_ERROR_THEN, _NODE_ERROR_SINCE = 15, datetime(2012, 1, 1), 0.12, 0.75
_NODES = _NODE + np.arange(-3, 3, 0.005)
# Degrees of north, and the share of a pixel's area, that even a known plane leaves in doubt.
_LEAST_NORTH_ERROR, _LEAST_AREA_ERROR = 1.5, 0.03


@dataclass(frozen=True)
class Viewing:
    """`along` and `across` the strip, a pixel is that many times its nominal size."""

    north_azimuth: float
    north_error: float
    along: float
    across: float
    area_error: float
    source: str


def viewing(known: Mapping[str, Any]) -> Viewing | None:
    """From a `time`, `latitude` and `longitude`; None if no orbit of MRO's fits what is known."""
    time, longitude = datetime.fromisoformat(known["time"]), known["longitude"]
    # In a frame whose x axis lies on the target's meridian.
    target = _unit(known["latitude"], 0)
    node = np.radians(15 * (_NODES - mars.mean_solar_time(time, longitude)))
    normal = np.sin(_INCLINATION) * np.array([np.sin(node), -np.cos(node), 0 * node]).T
    normal[:, 2] = np.cos(_INCLINATION)
    below = _normalized(target - normal * (normal @ target)[:, None])
    sight = below * (GROUND_RADIUS_KM + _ALTITUDE_KM) - target * GROUND_RADIUS_KM
    emission, travel = _between(sight, target), np.cross(normal, target)

    doubt = _NODE_ERROR_THEN if time < _HELD_UNTIL else _NODE_ERROR_SINCE
    misfits, source = [np.maximum(emission - _MOST_EMISSION, 0) / 2], "orbit"
    if {"sub_spacecraft_latitude", "sub_spacecraft_longitude"} <= known.keys():
        stated = known["sub_spacecraft_latitude"], known["sub_spacecraft_longitude"] - longitude
        misfits.append(_between(below, _unit(*stated)) / 0.05)
        source = "sub-spacecraft point"
    elif (axis := _long_axis(known)) is not None:
        misfits.append(((_between(travel, axis) + 90) % 180 - 90) / 2)
        source = "corners"
    elif "emission_angle" in known:
        misfits.append((emission - known["emission_angle"]) / 0.7)
        source = "emission angle"
        if {"phase_angle", "local_time", "ls"} <= known.keys():  # which side the spacecraft was on
            height = np.degrees(np.arcsin(np.sin(_OBLIQUITY) * np.sin(np.radians(known["ls"]))))
            sun = _unit(height, 15 * (12 - known["local_time"]))
            misfits.append(_between(sight, sun) - known["phase_angle"])
    misfit = np.square([*misfits, (_NODES - _NODE) / doubt]).sum(axis=0)
    best = misfit.argmin()
    if misfit[best] > 50:
        return None
    weights = np.exp((misfit[best] - misfit) / 2)

    def error(differences: np.ndarray, least: float) -> float:
        return float(np.hypot(np.sqrt(np.average(differences**2, weights=weights)), least))

    north = 90 - np.degrees(np.arctan2(travel[:, 1], travel @ np.cross(target, [0, 1, 0])))
    along = np.linalg.norm(sight, axis=1) / _NOMINAL_RANGE_KM
    across = along / np.cos(np.radians(np.minimum(emission, 60)))
    return Viewing(
        float(north[best] % 360),
        error((north - north[best] + 180) % 360 - 180, _LEAST_NORTH_ERROR),
        float(along[best]),
        float(across[best]),
        error(np.log(along * across / (along * across)[best]), _LEAST_AREA_ERROR),
        source,
    )


def _long_axis(known: Mapping[str, Any]) -> np.ndarray | None:
    """The way that the strip runs, from the index's corners; None unless they outline a strip."""
    try:
        places = [(known[f"corner{n}_latitude"], known[f"corner{n}_longitude"]) for n in "1234"]
    except KeyError:
        return None
    corners = np.array([_unit(up, around - known["longitude"]) for up, around in places])
    _, (length, width, _), axes = np.linalg.svd(corners - corners.mean(axis=0))
    return axes[0] if length > 3 * width else None


def _unit(latitude: float, longitude: float) -> np.ndarray:
    up, around = np.radians([latitude, longitude])
    return np.array([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)])


def _normalized(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _between(vectors: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return np.degrees(np.arccos(np.clip(_normalized(vectors) @ unit, -1, 1)))
