"""A user's own polygon on Mars, from a GIS file or from well-known text."""

from pathlib import Path

import numpy as np
import shapely

from p4dask.errors import P4daskError, describe
from p4dask.ground.georeference import MAP_CRS, projection
from p4dask.sources.locations import Where

_MARS_RADII_M = (3_370_000, 3_400_000)


def read_polygon(path: Where) -> shapely.Geometry:
    """All of a file's polygons as one shape in `MAP_CRS`.

    Coordinates are longitude and latitude, or those of a projection of Mars that the file names. If
    it names none, what is too large for degrees is taken to be in `MAP_CRS`.
    """
    import pyproj

    path = Path(path).expanduser()
    if not path.exists():
        raise P4daskError(f"{path}: no such file.")
    try:
        shapes, named = _read(path)
    except Exception as error:  # GDAL and GEOS have errors of their own
        raise P4daskError(
            f"{path}: is not a GeoJSON, GeoPackage, shapefile or WKT file: {describe(error)[:200]}"
        ) from None
    parts = shapely.get_parts(shapely.get_parts(shapely.force_2d(shapes)))
    parts = parts[
        (shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)
    ]
    if not len(parts):
        raise P4daskError(f"{path}: holds no polygon.")
    crs = pyproj.CRS(named) if named else None
    if crs and crs.is_projected:
        radius = crs.ellipsoid.semi_major_metre if crs.ellipsoid else 0
        if not _MARS_RADII_M[0] < radius < _MARS_RADII_M[1]:
            raise P4daskError(f"{path}: is in {crs.name}, a map of another body. Use {MAP_CRS}.")
        # Mars's maps agree on latitude and longitude, whatever radius they take.
        own = pyproj.Proj(crs)
        parts = shapely.transform(
            parts, lambda x, y: projection()(*own(x, y, inverse=True)), interleaved=False
        )
    elif np.abs(points := shapely.get_coordinates(parts)).max() <= 360:
        if not ((points[:, 1] >= -90) & (points[:, 1] < -45)).all():
            raise P4daskError(
                f"{path}: has a point that is not in the south polar region. Each is an east "
                "longitude and then a latitude, such as 180.7 -85.1."
            )
        parts = [_from_degrees(part) for part in parts]
    return shapely.union_all(shapely.make_valid(parts, method="structure", keep_collapsed=False))


def _read(path: Path) -> tuple[np.ndarray, str | None]:
    if path.suffix.lower() in (".wkt", ".txt"):
        return shapely.from_wkt([path.read_text(encoding="utf-8-sig")]), None
    import pyogrio

    if len(layers := pyogrio.list_layers(path)) > 1:
        raise ValueError(f"it has {len(layers)} layers, and must have one")
    meta, _, shapes, _ = pyogrio.raw.read(path, columns=[])
    return shapely.from_wkb(shapes), meta["crs"]


def _from_degrees(polygon: shapely.Polygon) -> shapely.Polygon:
    """A short edge may cross longitude 0 or 180, as one must at Ithaca. A whole turn stays one."""
    rings = []
    for ring in shapely.get_rings(polygon):
        longitude, latitude = shapely.get_coordinates(ring).T
        steps = np.diff(longitude, prepend=longitude[0])
        jumps = np.sign(steps) * ((np.abs(steps) > 270) & (np.abs(steps) < 360))
        line = shapely.linestrings(longitude - 360 * jumps.cumsum(), latitude).segmentize(0.1)
        rings.append(np.column_stack(projection()(*shapely.get_coordinates(line).T)))
    return shapely.Polygon(rings[0], rings[1:])
