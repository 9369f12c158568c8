"""Mars's calendar, and Planet Four's regions on it."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

RADIUS_KM = 3376.2  # at the poles

_J2000 = datetime(2000, 1, 1, 12)
_TT_MINUS_UTC = timedelta(seconds=67)  # within 3 s for all of HiRISE's years
_YEAR_AT_J2000 = 24
# Amplitude (degrees), period (Julian years) and phase (degrees) of the other planets' pulls.
_PERTURBERS = (
    (0.0071, 2.2353, 49.409),
    (0.0057, 2.7543, 168.173),
    (0.0039, 1.1177, 191.837),
    (0.0037, 15.7866, 21.736),
    (0.0021, 2.1354, 15.704),
    (0.0020, 2.4694, 95.528),
    (0.0018, 32.8493, 49.095),
)
_FIRST_MAPPING_ORBIT = 800

# The catalog's own observations lie within 9.9 km of their region's centre.
REGION_RADIUS_KM = 10
# Latitude and east longitude of the regions of Aye et al. (2019) and of later Planet Four work.
REGIONS = {
    "Albany": (-81.93, 60.4),
    "Atka": (-86.98, 169.7),
    "Bilbao": (-87.008, 127.273),
    "Binghamton": (-73.53, 339.5),
    "BuenosAires": (-81.901, 4.75),
    "Buffalo": (-82.52, 80.05),
    "Caterpillar": (-74.22, 168.5),
    "Cortland": (-82.69, 273.1),
    "Cryptic_Terrain": (-77.55, 131.98),
    "Finger_Lake": (-84.5, 118.0),
    "Geneseo": (-85.18, 92.0),
    "Giza": (-84.82, 65.7),
    "Halifax": (-87.0, 72.3),
    "Inca_City": (-81.38, 295.8),
    "Inca_City_Ridges": (-81.46, 296.3),
    "Ithaca": (-85.128, 180.7),
    "Macclesfield": (-85.401, 103.901),
    "Manhattan2": (-85.751, 105.971),
    "Manhattan_Classic": (-86.39, 99.0),
    "Manhattan_Cracks": (-86.25, 99.0),
    "Manhattan_Frontinella": (-86.987, 99.05),
    "Oswego": (-85.45, 83.0),
    "Oswego_Edge": (-87.0, 86.401),
    "Pisaq": (-86.8, 178.0),
    "Portsmouth": (-87.302, 167.801),
    "Potsdam": (-81.684, 66.28),
    "Rochester": (-83.2, 158.4),
    "Schenectady": (-85.0, 95.0),
    "Starburst": (-81.801, 76.14),
    "Starfish": (-84.35, 243.0),
    "Taichung": (-82.31, 306.05),
    "Troy": (-85.02, 259.0),
    "Wellington": (-82.2, 225.2),
}
SAME_REGION = {"Spider_Evo": "Schenectady"}


def region_key(name: str) -> str:
    """The same for any spelling of a region.

    >>> region_key("Inca City") == region_key("inca_city")
    True
    """
    return "".join(filter(str.isalnum, name.casefold())) or name


def spelt_alike(regions: Iterable[str]) -> list[str]:
    """The regions, with one spelling for each.

    >>> spelt_alike(["inca_city", "Giza", "Inca City"])
    ['Inca City', 'Giza', 'Inca City']
    """
    regions = list(regions)
    chosen = {region_key(name): name for name in sorted(set(regions), reverse=True)}
    return [chosen[region_key(name)] for name in regions]


def season(time: datetime) -> tuple[int, float]:
    """The Mars year, and Ls in degrees, at a time in UTC (Allison and McEwen 2000).

    >>> year, ls = season(datetime(2009, 1, 24, 17, 7))
    >>> year, round(ls, 1)
    (29, 197.3)
    """
    days = (time + _TT_MINUS_UTC - _J2000) / timedelta(days=1)
    anomaly = math.radians(19.3871 + 0.52402073 * days)
    terms = (10.691 + 3e-7 * days, 0.623, 0.050, 0.005, 0.0005)
    angle = 270.3871 + 0.524038496 * days
    angle += sum(term * math.sin(n * anomaly) for n, term in enumerate(terms, start=1))
    for amplitude, period, phase in _PERTURBERS:
        angle += amplitude * math.cos(math.radians(0.985626 * days / period + phase))
    years, ls = divmod(angle, 360)
    return _YEAR_AT_J2000 + int(years), ls


def is_in_season(ls: Any, start: float, end: float) -> Any:
    """Whether Ls, a number or an array, lies in a range that may pass through 0."""
    return (ls >= start) & (ls <= end) if start <= end else (ls >= start) | (ls <= end)


def mean_solar_time(time: datetime, longitude: float) -> float:
    """Local mean solar time, in hours of 24 to the sol, at a time in UTC and an east longitude.

    >>> round(mean_solar_time(datetime(2000, 1, 6), 0), 3)  # NASA's Mars24 has 23.994
    23.995
    """
    sols = ((time + _TT_MINUS_UTC - _J2000) / timedelta(days=1) - 4.5) / 1.0274912517 - 0.0009626
    return (24 * sols + longitude / 15) % 24


def time_of_orbit(orbit: int) -> datetime | None:
    """About when MRO flew an orbit: within 0.05 days over the catalog's years, unchecked since."""
    if orbit < _FIRST_MAPPING_ORBIT:
        return None
    return datetime(2000, 1, 1) + timedelta(days=2399.486 + 0.07792065 * orbit)


def centre(south: float, north: float, west: float, east: float) -> tuple[float, float]:
    """The latitude and east longitude in the middle of a small box, which may span longitude 0.

    >>> centre(-86, -84, 359, 3), centre(-86, -84, 3, 359)
    ((-85.0, 1.0), (-85.0, 1.0))
    """
    return (south + north) / 2, (west + ((east - west + 180) % 360 - 180) / 2) % 360


def region_at(latitude: float, longitude: float) -> str | None:
    """The region with the nearest centre, if that is within `REGION_RADIUS_KM`."""
    here = _position(latitude, longitude)
    distance, name = min((math.dist(here, there), name) for name, there in _POSITIONS.items())
    return name if distance <= REGION_RADIUS_KM else None


def _position(latitude: float, longitude: float) -> tuple[float, float, float]:
    up, around = math.radians(latitude), math.radians(longitude)
    across = RADIUS_KM * math.cos(up)
    return across * math.cos(around), across * math.sin(around), RADIUS_KM * math.sin(up)


_POSITIONS = {name: _position(*place) for name, place in REGIONS.items()}
