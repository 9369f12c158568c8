"""What a file's name says: which observation it shows, and which HiRISE product it is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

_OBSID = re.compile(r"(?<![A-Z])(?:ESP|PSP|TRA|AEB)_\d{6}_\d{4}(?!\d)", re.IGNORECASE)
_PRODUCT = re.compile(
    r"[_.](MRGB|MIRB|RGB|IRB|RED|COLOR)(?![A-Z])([_.]NOMAP)?([_.]QLOOK)?", re.IGNORECASE
)
_SMALL_COPY = re.compile(r"[_.]a?(browse|thumb)", re.IGNORECASE)

BROWSE_WIDTH, WIDEST_COLOUR = 512, 4048
_COLOUR_SWATH_M = 1012
MAP_SCALES, _USUAL_MAP_SCALE, STATED = (0.25, 0.5, 1.0), 0.5, "stated"
QUICKLOOK_FACTOR = 8


def observation_key(name: str) -> str:
    """What tables, masks and images are matched by: the obsid within a name, in capitals.

    >>> observation_key("esp_011296_0975_RGB.NOMAP"), observation_key("APF0000cia")
    ('ESP_011296_0975', 'APF0000CIA')
    """
    match = _OBSID.search(name)
    return (match[0] if match else name).upper()


def as_obsid(text: str) -> str | None:
    """The text in capitals if it is an obsid and nothing more."""
    return text.strip().upper() if _OBSID.fullmatch(text.strip()) else None


def orbit_of(name: str) -> int | None:
    return int(name[4:10]) if _OBSID.fullmatch(name) else None


@dataclass(frozen=True)
class Product:
    """A product as HiRISE names it, such as `RGB.NOMAP.browse`; `image` if the name is silent."""

    label: str

    @property
    def is_browse(self) -> bool:
        return self.label.endswith("browse")

    @property
    def shrunk_by(self) -> int:
        """How many times smaller than its file the image is decoded, each way."""
        return QUICKLOOK_FACTOR if self.label.endswith(".quicklook") else 1

    @property
    def quicklook(self) -> "Product":
        return Product(f"{self.label}.quicklook")

    @property
    def swath_m(self) -> int:
        return _COLOUR_SWATH_M * (5 if self.label.startswith("RED") else 1)

    @property
    def fits_catalog(self) -> bool:
        """Whether the catalog's pixel coordinates apply: not to RED or map-projected products."""
        return self.label.startswith(("RGB.NOMAP", "IRB.NOMAP", "image"))

    @property
    def is_as_taken(self) -> bool:
        """Whether its rows are the camera's lines, and not a map's."""
        return "NOMAP" in self.label or self.label.startswith("image")

    @property
    def rank(self) -> tuple[bool, ...]:
        """Lower is better, among products of one observation."""
        return (
            self.label.endswith("thumb"),
            not self.fits_catalog,
            self.is_browse,
            not self.label.startswith("RGB"),
            "QLOOK" in self.label,
        )

    def band_names(self, count: int) -> list[str]:
        if count == 1:
            return ["red"]
        if self.label.startswith(("IRB", "MIRB", "COLOR")):
            return ["infrared", "red", "blue_green"]
        return ["red", "blue_green", "blue"]

    def reduction(self, map_scale: float | None) -> float:
        """How many times smaller than the full product this one is, each way."""
        if not self.is_browse:
            return float(self.shrunk_by)
        return self.swath_m / (map_scale or _USUAL_MAP_SCALE) / BROWSE_WIDTH


def map_scale_of(attrs: Mapping[str, Any], width: int) -> tuple[float, str]:
    """Metres per pixel of the full-size product, and whether that is stated, by width or assumed.

    >>> map_scale_of({"reduced_by": 4}, 1012), map_scale_of({"reduced_by": 1}, 840)
    ((0.25, 'by width'), (0.5, 'assumed'))
    """
    if stated := attrs.get("map_scale"):
        return float(stated), STATED
    product, reduced_by = Product(attrs.get("product", "image")), attrs.get("reduced_by", 1)
    by_width = product.swath_m / (width * reduced_by)
    guessed = product.is_browse and reduced_by == product.reduction(None)
    for scale in MAP_SCALES:  # the margin admits a strip that is cut down to its tiles
        if abs(by_width / scale - 1) < 0.07 and not guessed:
            return scale, "by width"
    return _USUAL_MAP_SCALE, "assumed"


def identify(file_name: str) -> tuple[str, Product]:
    """The observation's name and the product.

    >>> identify("ESP_011296_0975_RGB.NOMAP.browse.jpg")
    ('ESP_011296_0975', Product(label='RGB.NOMAP.browse'))
    >>> identify("my_red_scene.png")
    ('my_red_scene', Product(label='image'))
    """
    stem = PurePath(file_name).stem
    obsid = _OBSID.search(stem)
    if not obsid:
        return stem, Product("image")
    kind = _PRODUCT.search(stem, obsid.end())
    parts = [part.strip("_.").upper() for part in kind.groups() if part] if kind else ["image"]
    if small := _SMALL_COPY.search(stem, obsid.end()):
        parts.append(small[1].lower())
    return obsid[0].upper(), Product(".".join(parts))
