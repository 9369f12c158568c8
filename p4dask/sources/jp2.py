"""JPEG 2000 through glymur, with checks that the file is whole."""

import ctypes.util
import os
import struct
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import ModuleType
from typing import BinaryIO
from unittest import mock

import numpy as np

from p4dask.geometry import Span

CODESTREAM_START, _TILE_PART, _CODESTREAM_END = b"\xff\x4f\xff\x51", b"\xff\x90", b"\xff\xd9"
_lock = threading.Lock()


def load_glymur() -> ModuleType:
    """glymur, with the OpenJPEG inside Pillow's wheel: pip's glymur brings none of its own."""
    with _lock:
        return _import_glymur()


@cache
def _import_glymur() -> ModuleType:
    from PIL import _imaging

    # Opening Pillow's extension also exposes the OpenJPEG that it is linked to, except on Windows.
    # glymur picks its library once, on import, and has no argument for it; a `glymurrc` still wins.
    find_library = ctypes.util.find_library

    def find_in_pillow(name: str) -> str | None:
        return _imaging.__file__ if name == "openjp2" and os.name != "nt" else find_library(name)

    if "glymur" in sys.modules and sys.modules["glymur"].version.openjpeg_version_tuple < (2, 5):
        for name in [name for name in sys.modules if name.partition(".")[0] == "glymur"]:
            del sys.modules[name]
    with mock.patch.object(ctypes.util, "find_library", find_in_pillow):
        import glymur

    # Earlier versions decode a cut-short stream into a blurred picture without complaint.
    if glymur.version.openjpeg_version_tuple < (2, 5):
        raise OSError("OpenJPEG 2.5 or later was not found; install Pillow's wheel, or openjpeg")
    return glymur


def read_shape(file: BinaryIO) -> tuple[int, int, int, int]:
    """Height, width, bands and bytes per value, from the codestream's header."""
    start, _ = _codestream(file)
    file.seek(start + 8)
    right, bottom, left, top, bands = struct.unpack(">4I16xH", file.read(34))
    depths, *sampling = zip(*struct.iter_unpack("3B", file.read(3 * bands)), strict=True)
    if left or top or len(set(depths)) > 1 or {*sampling[0], *sampling[1]} != {1}:
        raise ValueError("its bands are offset, subsampled or of unequal depth")
    return bottom, right, bands, 1 if depths[0] & 0x7F < 8 else 2


def check_whole(file: BinaryIO) -> None:
    """Raise unless every tile-part is as long as it says, and the closing marker follows."""
    start, stop = _codestream(file)
    size = file.seek(0, os.SEEK_END)
    if stop > size:
        raise EOFError(f"it has {size:,} of {stop:,} bytes")
    offset, has_pixels = start + 2, False
    while offset + 12 <= stop:
        file.seek(offset)
        marker, length, part_length = struct.unpack(">2sH2xI", file.read(10))
        if marker == _CODESTREAM_END or marker[0] != 0xFF:
            break
        if marker == _TILE_PART:  # a length of 0 means "up to the closing marker"
            offset, has_pixels = offset + part_length if part_length else stop - 2, True
        else:
            offset += 2 + length
    if not has_pixels:
        raise EOFError("it ends before any pixel data")
    file.seek(min(offset, size))
    if file.read(2) != _CODESTREAM_END:
        raise EOFError("its pixel data stops short of the end marker")


def decode(path: str, pieces: list[Span], shrunk_by: int) -> Iterator[np.ndarray]:
    """Each piece's rows as (band, y, x), in the file's own values, from the level nearest the size.

    One decoder serves them all where it can. It then reads the file once, and keeps the code-blocks
    that a piece shares with the next.
    """
    glymur = load_glymur()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="glymur")  # about HiRISE's extra boxes
        file = glymur.Jp2kr(path)
        markers = {part.marker_id: part for part in file.codestream.segment}
    size, step = markers["SIZ"], min(shrunk_by, 2 ** int(markers["COD"].num_res))
    boxes = {part.box_id for box in file.box if box.box_id == "jp2h" for part in box.box}
    # OpenJPEG applies a palette or an order of bands to a decoder's first piece only.
    reusable = size.xtsiz >= size.xsiz and size.ytsiz >= size.ysiz and not boxes & {"pclr", "cdef"}
    for served in [pieces] if reusable else [[piece] for piece in pieces]:
        with _decoder(path, bool(file.box), step) as read:
            for rows in served:
                pixels = read(rows.start * shrunk_by, min(rows.stop * shrunk_by, size.ysiz))
                yield _averaged(pixels, shrunk_by // step) if step < shrunk_by else pixels


@contextmanager
def _decoder(path: str, in_boxes: bool, step: int) -> Iterator[Callable[[int, int], np.ndarray]]:
    """Reads from one full-size row to another. glymur's own slicing starts afresh every time."""
    library = load_glymur().lib.openjp2
    with ExitStack() as stack:
        stream = library.stream_create_default_file_stream(path, True)
        stack.callback(library.stream_destroy, stream)
        codec = library.create_decompress(library.CODEC_JP2 if in_boxes else library.CODEC_J2K)
        stack.callback(library.destroy_codec, codec)
        library.set_error_handler(codec, library._ERROR_CALLBACK)
        settings = library.set_default_decoder_parameters()
        settings.cp_reduce = step.bit_length() - 1
        library.setup_decoder(codec, settings)
        image = library.read_header(stream, codec)
        stack.callback(library.image_destroy, image)
        width = image.contents.x1

        def read(top: int, bottom: int) -> np.ndarray:
            library.set_decode_area(codec, image, 0, top, width, bottom)
            library.decode(codec, stream, image)
            bands = image.contents.comps[: image.contents.numcomps]
            if (bits := bands[0].prec) > 16:
                raise ValueError(f"it declares {bits} bits, and 16 is the most")
            dtype = f"{'i' if bands[0].sgnd else 'u'}{1 if bits <= 8 else 2}"
            planes = [np.ctypeslib.as_array(band.data, (band.h, band.w)) for band in bands]
            return np.stack(planes, dtype=dtype, casting="unsafe")

        yield read


def _averaged(pixels: np.ndarray, factor: int) -> np.ndarray:
    padded = np.pad(pixels, [(0, 0), *((0, -n % factor) for n in pixels.shape[1:])], mode="edge")
    cells = padded.reshape(len(padded), padded.shape[1] // factor, factor, -1, factor)
    return np.rint(cells.mean(axis=(2, 4), dtype=np.float32)).astype(pixels.dtype)


def _codestream(file: BinaryIO) -> tuple[int, int]:
    """The byte offsets at which the codestream starts, and claims to stop."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(4) == CODESTREAM_START:
        return 0, size
    offset = 0
    while offset + 16 <= size:
        file.seek(offset)
        length, kind, long_length = struct.unpack(">I4sQ", file.read(16))
        body = offset + (16 if length == 1 else 8)
        offset += {0: size - offset, 1: long_length}.get(length, length)
        if kind == b"jp2c":
            return body, offset
        if offset < body:
            raise ValueError("its boxes are damaged")
    raise EOFError("it ends before any pixel data")
