"""Image files: their headers, their limits, and their pixels as 8-bit bands."""

import math
import os
import struct
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from p4dask.errors import P4daskError, describe
from p4dask.geometry import SHARD_ROWS, Span, cut, round_up, spans_of
from p4dask.sources import jp2
from p4dask.sources.locations import Location
from p4dask.sources.products import Product, identify

if TYPE_CHECKING:
    from PIL import Image

JP2 = "JPEG 2000"
FORMATS = {
    **dict.fromkeys((".jp2", ".j2k"), JP2),
    **dict.fromkeys((".jpg", ".jpeg"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".png": "PNG",
}
_SIGNATURES = {
    JP2: (b"\0\0\0\x0cjP  ", jp2.CODESTREAM_START),
    "JPEG": (b"\xff\xd8\xff",),
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "PNG": (b"\x89PNG\r\n\x1a\n",),
}

MAX_WIDTH, MAX_HEIGHT = 40_000, 250_000
MAX_JP2_PIXELS = 4_000_000_000
MAX_WHOLE_PIXELS = 400_000_000  # PNG, JPEG and TIFF are decoded in one piece

# Every window of a one-tile JP2 reads and holds the whole file, so windows are tall: 8192 rows
# of the widest colour strip. OpenJPEG needs 32 bits for a value, so it decodes them in pieces.
_MOST_VALUES, PIECE_VALUES = 8192 * 4096 * 3, 1024 * 4096 * 3
_FEWEST_WINDOWS = 4
_USUAL_BYTES = 180_000_000
_OVERSHOOT = 512  # of a reduced level, at a sharp edge
_BRIGHTEST = 1023

_pillows_limit = threading.Lock()


@dataclass(frozen=True)
class Header:
    """An image's shape. `planes` counts its bands and its transparency, if it has any.

    A JP2 may be decoded `shrunk_by` a power of two each way, and the shape is then the smaller one.
    """

    format: str
    height: int
    width: int
    planes: int
    value_bytes: int
    shrunk_by: int = 1

    def shrunk(self, factor: int) -> "Header":
        height, width = -(-self.height // factor), -(-self.width // factor)
        return replace(self, height=height, width=width, shrunk_by=factor)

    @property
    def bands(self) -> int:
        return 1 if self.planes < 3 else 3

    @property
    def windows(self) -> list[Span]:
        """The rows to decode at a time: whole shards, and never less than one."""
        if self.format != JP2:
            return [Span(0, self.height)]
        shared_out = max(round_up(self.height // _FEWEST_WINDOWS, SHARD_ROWS), 2 * self.piece_rows)
        rows = min(shared_out, self._rows_for(_MOST_VALUES))
        # As even as shards allow, so that workers end together.
        count, shards = len(cut(self.height, rows, shortest=SHARD_ROWS)), self.height // SHARD_ROWS
        lengths = [len(part) * SHARD_ROWS for part in np.array_split(range(shards), count)[:-1]]
        return spans_of((*lengths, self.height - sum(lengths)))

    @property
    def piece_rows(self) -> int:
        return self._rows_for(PIECE_VALUES)

    def _rows_for(self, values: int) -> int:
        return max(values // (self.width * self.planes * SHARD_ROWS), 1) * SHARD_ROWS


def format_of(location: Location) -> str | None:
    """The image format that a file's name claims."""
    return FORMATS.get(PurePath(location.name).suffix.lower())


def product_of(location: Location, quicklook: bool) -> Product:
    """Only a JP2 has reduced levels, so a quick look takes any other picture as it is."""
    product = identify(location.name)[1]
    return product.quicklook if quicklook and format_of(location) == JP2 else product


def read_header(location: Location) -> Header:
    """The header of an image that is what its name says, within the limits, and not cut short."""
    with location.open() as file, _reading(location):
        found = _sniff(location, file)
        header = Header(found, *_SHAPE_READERS[found](file))
        _check_limits(location, header)
        if found == JP2:
            jp2.check_whole(file)
    return header


def guess_header(location: Location, size: int | None, width: int) -> Header:
    """The likely shape of a colour image that has not been downloaded, from its size in bytes."""
    found = format_of(location) or JP2
    pixels = (size or _USUAL_BYTES) / (0.5 if found == "JPEG" else 2)
    width = min(width, max(math.isqrt(int(pixels)), 1))
    return Header(found, math.ceil(pixels / width) or 1, width, 3, 2 if found == JP2 else 1)


def decode(location: Location, header: Header, rows: Span) -> tuple[np.ndarray, np.ndarray | None]:
    """One window as 8-bit bands (band, y, x), and where it is opaque if it has transparency."""
    with closing(_decode(location, header, rows)) as pieces:
        parts = [(_in_8_bits(bands, location, header), opaque) for bands, opaque in pieces]
    bands, opaque = zip(*parts, strict=True)
    return _joined(bands), None if opaque[0] is None else _joined(opaque)


def decode_mask(location: Location, header: Header, rows: Span) -> np.ndarray:
    """One window of a mask picture as (y, x) uint8: 1 where it is neither zero nor transparent."""
    parts = []
    for bands, opaque in _decode(location, header, rows):
        # JPEG turns the zeros around a shape into faint noise, so there the brighter half counts.
        marked = bands.max(axis=0) > (bands.max() // 2 if header.format == "JPEG" else 0)
        parts.append((marked if opaque is None else marked & opaque).astype(np.uint8))
    return _joined(parts)


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-2)


def _in_8_bits(bands: np.ndarray, location: Location, header: Header) -> np.ndarray:
    if bands.dtype == np.uint8:
        return bands
    if bands.dtype.kind not in "iu":
        raise P4daskError(f"{location}: holds {bands.dtype} values, and HiRISE's are integers.")
    low, high = int(bands.min()), int(bands.max())
    if header.shrunk_by > 1 and low >= -_OVERSHOOT and high <= _BRIGHTEST + _OVERSHOOT:
        bands = bands.clip(0, _BRIGHTEST)
    elif low < 0 or high > _BRIGHTEST:
        raise P4daskError(
            f"{location}: holds the value {low if low < 0 else high}, outside HiRISE's 10 bits "
            "(0 to 1023). Rescale it to 8 or 10 bits."
        )
    converted = np.empty(bands.shape, np.uint8)
    for rows in cut(bands.shape[1], 16):  # few enough to stay in the processor's cache
        converted[:, rows.slice] = bands[:, rows.slice].astype(np.uint32) * 255 >> 10
    return converted


def _decode(
    location: Location, header: Header, rows: Span
) -> Generator[tuple[np.ndarray, np.ndarray | None], None, None]:
    """A window in pieces, from the top: each one's bands, and where it is opaque."""
    with _reading(location), ExitStack() as stack:
        if header.format == JP2:
            pieces = [piece.after(rows.start) for piece in cut(len(rows), header.piece_rows)]
            path = stack.enter_context(location.on_disk()).url
            decoded: Iterable[np.ndarray] = jp2.decode(path, pieces, header.shrunk_by)
        else:
            with location.open() as file:
                pixels = _DECODERS[header.format](file)
            pieces, decoded = [rows], [np.moveaxis(np.atleast_3d(pixels), -1, 0)]
        for piece, planes in zip(pieces, decoded, strict=True):
            spare = len(planes) - header.bands
            if planes.shape[1:] != (len(piece), header.width) or spare not in (0, 1):
                raise ValueError("its pixels do not match its header")
            yield planes[: header.bands], planes[-1] > 0 if spare else None


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    try:
        yield
    except (P4daskError, MemoryError):
        raise
    except (EOFError, struct.error) as error:
        detail = error if isinstance(error, EOFError) else "it ends inside its header"
        raise P4daskError(f"{location}: is truncated: {detail}. Download it again.") from None
    except Exception as error:  # each decoder has errors of its own
        detail = describe(error).partition(": ")[2] or describe(error)
        raise P4daskError(
            f"{location}: cannot be decoded, and may be truncated or damaged: {detail}"
        ) from None


def _sniff(location: Location, file: BinaryIO) -> str:
    start = file.read(256)
    file.seek(0)
    if not start:
        raise P4daskError(f"{location}: is empty (0 bytes).")
    claimed = format_of(location)
    found = next((name for name, marks in _SIGNATURES.items() if start.startswith(marks)), None)
    if found is None:
        what = "a web page" if start.lstrip().startswith(b"<") else "something else"
        wanted = claimed or "JPEG 2000, PNG, JPEG or TIFF"
        raise P4daskError(f"{location}: is not a {wanted} image, but {what}.")
    if claimed not in (None, found):
        raise P4daskError(f"{location}: is a {found} image named as {claimed}. Rename it.")
    return found


def _check_limits(location: Location, header: Header) -> None:
    most = MAX_JP2_PIXELS if header.format == JP2 else MAX_WHOLE_PIXELS
    height, width = header.height, header.width
    if not (0 < width <= MAX_WIDTH and 0 < height <= MAX_HEIGHT and width * height <= most):
        raise P4daskError(
            f"{location}: declares {width:,} x {height:,} pixels. The size limit for "
            f"{header.format} is {MAX_WIDTH:,} wide, {MAX_HEIGHT:,} high and {most:,} in all."
        )
    if not 1 <= header.planes <= 4:
        raise P4daskError(f"{location}: has {header.planes} bands, and one or three are needed.")


def _png_shape(file: BinaryIO) -> tuple[int, int, int, int]:
    width, height, depth, colour_type = struct.unpack(">16x2I2B", file.read(26))
    return height, width, {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}[colour_type], 2 if depth > 8 else 1


def _png_pixels(file: BinaryIO) -> np.ndarray:
    import imagecodecs  # Pillow would keep only the high byte of 16-bit colour

    data = file.read()
    if data.rfind(b"IEND") < 0:
        raise EOFError("it has no end marker")
    return imagecodecs.png_decode(data)


def _open_jpeg(file: BinaryIO) -> "Image.Image":
    """Read a JPEG's header without Pillow's size limit, which is below ours and a HiRISE strip."""
    from PIL import Image

    with _pillows_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(file, formats=["JPEG"])
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _jpeg_shape(file: BinaryIO) -> tuple[int, int, int, int]:
    picture = _open_jpeg(file)
    if picture.mode not in ("L", "RGB"):
        raise ValueError(f"it is {picture.mode}, not grey or RGB")
    return picture.height, picture.width, len(picture.mode), 1


def _jpeg_pixels(file: BinaryIO) -> np.ndarray:
    return np.asarray(_open_jpeg(file))


def _tiff_shape(file: BinaryIO) -> tuple[int, int, int, int]:
    import tifffile

    with tifffile.TiffFile(file, name="") as tiff:
        page = tiff.pages.first
        if sum(not other.aspage().subfiletype for other in tiff.pages) > 1:
            raise ValueError("it holds several pages; save the bands as one RGB page")
        if page.photometric not in (1, 2, 3, 6):
            raise ValueError("it is not grey (with 0 for black), RGB or palette")
        stop = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        if stop > (size := file.seek(0, os.SEEK_END)):
            raise EOFError(f"it has {size:,} of {stop:,} bytes")
        planes = 3 if page.photometric == 3 else page.samplesperpixel
        return page.imagelength, page.imagewidth, planes, -(-page.bitspersample // 8)


def _tiff_pixels(file: BinaryIO) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(file, name="") as tiff:
        page = tiff.pages.first
        pixels = page.asarray()
        if page.photometric == 3:
            return (np.asarray(page.colormap).T >> 8).astype(np.uint8)[pixels]
        return np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels


_SHAPE_READERS = {JP2: jp2.read_shape, "PNG": _png_shape, "JPEG": _jpeg_shape, "TIFF": _tiff_shape}
_DECODERS = {"PNG": _png_pixels, "JPEG": _jpeg_pixels, "TIFF": _tiff_pixels}
