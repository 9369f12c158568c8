"""An observation's north, the ground under one pixel, and the way from its pixels to the map."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import ArrayLike

from p4dask.errors import P4daskError
from p4dask.geometry import TILE_HEIGHT, TILE_STEP_X, TILE_STEP_Y, TILE_WIDTH
from p4dask.ground.orbit import GROUND_RADIUS_KM, Viewing, viewing
from p4dask.sources.products import Product, map_scale_of

if TYPE_CHECKING:
    import pyproj

# Mars south polar stereographic, on a sphere, with planetocentric latitude and east longitude.
MAP_CRS = "IAU_2015:49935"
_NORTHERNMOST = -60
_CENTRE_ERROR_M = 200
_NOMINAL_AREA_ERROR = 0.1


@dataclass(frozen=True)
class Value:
    """A number, where it is from, and its standard error. NaN is unknown."""

    value: float = math.nan
    source: str = ""
    error: float = math.nan


@dataclass(frozen=True)
class Georeference:
    """Pixels here are those of the full-size product, and the stored image spans `size` of them.

    `north_azimuth` is in degrees clockwise from the image's +x. `to_map` holds the map's x + iy, in
    metres, at the image's origin, and for a step in x and in y; `lack` says why it is None.
    """

    size: tuple[float, float]
    north_azimuth: Value
    pixel_area_m2: Value
    to_map: tuple[complex, complex, complex] | None = None
    position_source: str = ""
    position_error_m: float = math.nan
    lack: str = ""

    def map_xy(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Metres in `MAP_CRS`; NaN where the place is unknown."""
        origin, across, along = self.to_map or (complex(math.nan, math.nan),) * 3
        place = origin + across * np.asarray(x) + along * np.asarray(y)
        return place.real, place.imag

    def latitude_longitude(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Planetocentric latitude and east longitude, in degrees; NaN where unknown."""
        if self.to_map is None:
            return self.map_xy(x, y)
        longitude, latitude = projection()(*self.map_xy(x, y), inverse=True)
        return np.asarray(latitude), np.asarray(longitude) % 360

    def on_map(self, shapes: Any) -> Any:
        """Shapely shapes, from pixels to `MAP_CRS`."""
        if self.to_map is None:
            raise P4daskError(f"It has no place on the map: {self.lack}.")
        return shapely.transform(shapes, lambda xy: np.column_stack(self.map_xy(*xy.T)))

    @property
    def footprint(self) -> shapely.Polygon | None:
        """The stored image's outline in `MAP_CRS`."""
        return self.on_map(shapely.box(0, 0, *self.size)) if self.to_map else None

    def summary(self) -> dict[str, Any]:
        """As a row of `Survey.geometry`."""
        row: dict[str, Any] = {}
        for name in ("north_azimuth", "pixel_area_m2"):
            known: Value = getattr(self, name)
            row |= {name: known.value, f"{name}_source": known.source, f"{name}_error": known.error}
        position = {key: getattr(self, key) for key in ("position_source", "position_error_m")}
        return row | position | {"footprint": self.footprint, "lack": self.lack}


@cache
def projection() -> "pyproj.Proj":
    """From longitude and latitude to `MAP_CRS`."""
    import pyproj

    return pyproj.Proj(MAP_CRS)


def georeference(
    attrs: Mapping[str, Any], height: int, width: int, sources: Mapping[str, str]
) -> Georeference:
    """From an observation's metadata, its stored size, and where each of the metadata is from."""
    reduced_by, product = attrs["reduced_by"], Product(attrs["product"])
    size = width * reduced_by, height * reduced_by
    # The catalog's values are for the image as it was taken, and only a user can know a map's.
    stated = {
        key: Value(attrs[key], sources[key])
        for key in ("north_azimuth", "pixel_area_m2")
        if key in sources and (product.is_as_taken or sources[key] == "user")
    }
    view, lack = _view(attrs, product)
    north = Value(view.north_azimuth, view.source, view.north_error) if view else Value()
    north = stated.get("north_azimuth", north)

    scale, scale_is = map_scale_of(attrs, width)
    along, across = (view.along, view.across) if view else (1, 1)
    nominal = scale**2 * along * across
    # A browse image spans the swath, so its pixels' size holds even if its scale is a guess.
    if scale_is == "assumed" and not product.is_browse:
        area, lack = Value(), lack or "its map_scale is not known"
    elif view:
        area = Value(nominal, f"map scale and {view.source}", nominal * view.area_error)
    else:
        area = Value(nominal, "map scale", nominal * _NOMINAL_AREA_ERROR)
    area = stated.get("pixel_area_m2", area)
    if math.isnan(north.value + area.value) or not _is_polar(attrs):
        return Georeference(size, north, area, lack=lack)

    latitude, longitude = attrs["latitude"], attrs["longitude"]
    centre = complex(*projection()(longitude, latitude))
    northwards = complex(*projection()(longitude, latitude + 1e-4)) - centre
    map_per_metre = northwards / (math.radians(1e-4) * GROUND_RADIUS_KM * 1000)
    step = map_per_metre * np.exp(1j * np.radians(north.value)) * math.sqrt(area.value)
    step_x, step_y = step * math.sqrt(across / along), -1j * step * math.sqrt(along / across)
    middle, doubt_px = _middle(attrs, size, product.swath_m / scale)
    origin = centre - step_x * middle[0] - step_y * middle[1]
    swing = np.nan_to_num(np.radians(north.error)) * size[1] / 2  # at the strip's ends
    error = math.hypot(_CENTRE_ERROR_M, math.hypot(swing, doubt_px) * math.sqrt(area.value))
    source = f"centre from {sources['latitude']}, north from {north.source}"
    return Georeference(size, north, area, (origin, step_x, step_y), source, round(error, -1))


def _is_polar(attrs: Mapping[str, Any]) -> bool:
    return "longitude" in attrs and attrs.get("latitude", 0) < _NORTHERNMOST


def _view(attrs: Mapping[str, Any], product: Product) -> tuple[Viewing | None, str]:
    """How the orbit saw it, or why that is not known."""
    remedy = "(put its label beside the image, or use --metadata)"
    if not {"latitude", "longitude"} <= attrs.keys():
        return None, f"its latitude and longitude are not known {remedy}"
    if not _is_polar(attrs):
        return None, f"it lies north of {-_NORTHERNMOST} S"
    if not product.is_as_taken:
        return None, f"{product.label} is map-projected, and only a NOMAP product's north is known"
    if "time" not in attrs or "time" in attrs.get("estimated", "").split():
        return None, f"its exact time is not known {remedy}"
    view = viewing(attrs)
    return view, "" if view else "no orbit of MRO's fits its time, in UTC, and its place"


def _middle(
    attrs: Mapping[str, Any], size: tuple[float, float], swath: float
) -> tuple[tuple[float, float], float]:
    """The product's centre, in pixels, and by how many that may be out.

    A mosaic of tiles starts at the product's corner, and stops short of its right and its bottom.
    """
    width, height = size
    columns = (swath - TILE_WIDTH) // TILE_STEP_X + 1
    tiled = (columns - 1) * TILE_STEP_X + TILE_WIDTH
    is_mosaic = abs(width - tiled) < 0.01 * swath
    if "tile_count" in attrs and columns > 0:
        listed = (attrs["tile_count"] / columns - 0.5) * TILE_STEP_Y + TILE_HEIGHT
        if is_mosaic or height < listed - 2 * TILE_STEP_Y:  # or it is the top of a strip
            return (swath / 2, listed / 2), TILE_STEP_Y / 7
    if is_mosaic:
        return (swath / 2, (height + TILE_STEP_Y / 2) / 2), TILE_STEP_Y / 7
    return (width / 2, height / 2), abs(width - swath) / 2
