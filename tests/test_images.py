import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import p4dask
from p4dask.geometry import cut
from p4dask.sources import images
from tests.helpers import save, scene


def ten_bit(shape, bands=3):
    values = np.random.default_rng(0).integers(0, 1024, (*shape, bands)).astype(np.uint16)
    values[0, :3, 0] = 1021, 1022, 1023
    return values if bands > 1 else values[..., 0]


def read(path):
    return p4dask.open_image(path)["image"].transpose("y", "x", "band").to_numpy().squeeze()


WRITERS = {
    "10 bits.jp2": lambda path, values: path.write_bytes(
        imagecodecs.jpeg2k_encode(values, bitspersample=10, reversible=True, codecformat="jp2")
    ),
    "16 bits.JP2": save,
    "bare.j2k": save,
    "tiled.jp2": lambda path, values: save(path, values, tilesize=(64, 64)),
    "a.png": lambda path, values: path.write_bytes(imagecodecs.png_encode(values)),
    "a.tif": lambda path, values: tifffile.imwrite(path, values, compression="lzw"),
    "big-endian.tiff": lambda path, values: tifffile.imwrite(path, values, byteorder=">"),
}


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("name", WRITERS)
def test_ten_bits_become_eight(tmp_path, name, bands):
    values = ten_bit((130, 90), bands)
    WRITERS[name](tmp_path / name, values)
    np.testing.assert_array_equal(read(tmp_path / name), np.floor(values * 255.0 / 1024))


@pytest.mark.parametrize("suffix", [".jp2", ".png", ".tif", ".jpg"])
@pytest.mark.parametrize("bands", [np.s_[:], 0])
def test_eight_bits_are_copied(tmp_path, suffix, bands):
    pixels = np.ascontiguousarray(scene((70, 90))[0][..., bands])
    path = save(tmp_path / f"a{suffix}", pixels)
    np.testing.assert_array_equal(read(path), Image.open(path) if suffix == ".jpg" else pixels)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_palettes_are_looked_up(tmp_path, suffix):
    picture = Image.fromarray(scene((70, 90))[0]).quantize(32)
    picture.save(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read(tmp_path / f"a{suffix}"), picture.convert("RGB"))


def test_a_tiff_may_keep_its_bands_apart(tmp_path):
    pixels = scene((70, 90))[0]
    planes = np.moveaxis(pixels, -1, 0)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("options", [{}, {"cratios": [10], "irreversible": True}], ids=str)
def test_windows_equal_a_whole_decode_and_each_is_decoded_once(tmp_path, monkeypatch, options):
    values = scene((3100, 120))[0].astype(np.uint16) * 4
    values[:, :50] = 0
    path = save(tmp_path / "a.jp2", values, **options)
    whole = p4dask.open_image(path).compute()

    calls, decode = [], images.jp2.decode
    monkeypatch.setattr(images, "_MOST_VALUES", 1)
    monkeypatch.setattr(images.jp2, "decode", lambda *args: calls.append(args) or decode(*args))
    p4dask.run(path, tmp_path / "store", methods=["isodata"])
    assert sorted(len(rows) for call in calls for rows in call[1]) == [1024, 1024, 1052]
    stored = p4dask.open_survey(tmp_path / "store")["a"]
    for name in whole:
        np.testing.assert_array_equal(stored[name], whole[name])


@pytest.mark.parametrize("height", [1, 1025, 5000, 17_500, 80_000, 81_920])
def test_windows_start_on_shards_and_are_even(height):
    windows = images.Header(images.JP2, height, 4048, 3, 2).windows
    assert [w.start for w in windows] + [height] == [0] + [w.stop for w in windows]
    assert not any(w.start % 1024 for w in windows)
    assert np.ptp([len(w) for w in windows]) <= 1024


@pytest.mark.parametrize("quicklook", [False, True])
@pytest.mark.parametrize(
    ("options", "decoders"),
    [({}, 1), ({"cratios": [10], "irreversible": True}, 1), ({"tilesize": (1500, 64)}, 3)],
    ids=["lossless", "lossy", "tiled"],
)
def test_the_pieces_of_a_window_share_a_decoder(
    tmp_path, monkeypatch, options, decoders, quicklook
):
    step = 8 if quicklook else 1
    path = save(tmp_path / "a.jp2", ten_bit((3100, 90)) // 2 + 250, **options)
    made, decoder = [], images.jp2._decoder
    monkeypatch.setattr(images.jp2, "_decoder", lambda *args: made.append(1) or decoder(*args))
    pieces = images.jp2.decode(str(path), cut(-(-3100 // step), 1280 // step), step)
    whole = images.jp2.load_glymur().Jp2kr(path)[::step, ::step]
    np.testing.assert_array_equal(np.hstack(list(pieces)), np.moveaxis(whole, -1, 0))
    assert len(made) == decoders


@pytest.mark.parametrize("suffix", [".jp2", ".j2k", ".png", ".jpg", ".tif"])
@pytest.mark.parametrize("share", [0.001, 0.3, 0.99])
def test_a_truncated_file_is_refused(tmp_path, suffix, share):
    path = save(tmp_path / f"a{suffix}", scene((300, 200))[0])
    data = path.read_bytes()
    path.write_bytes(data[: max(int(share * len(data)), 14)])
    with pytest.raises(p4dask.P4daskError, match=rf"a\{suffix}: .*truncated"):
        read(path)


@pytest.mark.parametrize("ending", ["none", "zeros", "marker"])
@pytest.mark.parametrize("lengths", ["stated", "open"])
def test_a_truncated_jp2_is_refused_however_it_ends(tmp_path, ending, lengths):
    path = save(tmp_path / "a.jp2", ten_bit((300, 200)))
    data = bytearray(path.read_bytes())
    if lengths == "open":  # "to the end of the file", as streaming encoders write
        for at in (data.index(b"jp2c") - 4, data.index(b"\xff\x90\x00\x0a") + 6):
            data[at : at + 4] = bytes(4)
        path.write_bytes(data)
        assert read(path).shape == (300, 200, 3)
    half = len(data) // 2
    tail = {"none": b"", "zeros": bytes(len(data) - half), "marker": b"\xff\xd9"}[ending]
    path.write_bytes(data[:half] + tail)
    with pytest.raises(p4dask.P4daskError, match="truncated"):
        read(path)


def test_a_real_header_without_pixels_is_refused(reference):
    with pytest.raises(p4dask.P4daskError, match="ends before any pixel data"):
        p4dask.open_image(reference / "pds/ESP_053795_1905_COLOR.header-only.JP2")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html>", "not a JPEG 2000 image, but a web page"),
        (b"obsid,x", "not a JPEG 2000 image"),
        (imagecodecs.png_encode(np.ones((4, 4), np.uint8)), "is a PNG image named as JPEG 2000"),
    ],
    ids=["empty", "html", "text", "png"],
)
def test_a_mislabelled_file_is_refused(tmp_path, content, cause):
    (tmp_path / "a.JP2").write_bytes(content)
    with pytest.raises(p4dask.P4daskError, match=f"a.JP2: .*{cause}"):
        p4dask.open_image(tmp_path / "a.JP2")


@pytest.mark.parametrize("suffix", [".jp2", ".png", ".jpg"])
def test_a_huge_header_is_refused_without_decoding(tmp_path, suffix, no_compute):
    path = save(tmp_path / f"a{suffix}", scene((40, 40))[0])
    data = bytearray(path.read_bytes())
    if suffix == ".jp2":
        struct.pack_into(">2I", data, data.index(b"\xff\x4f\xff\x51") + 8, 39_000, 240_000)
    elif suffix == ".png":
        struct.pack_into(">2I", data, 16, 30_000, 30_000)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    else:
        struct.pack_into(">2H", data, data.index(b"\xff\xc0") + 5, 30_000, 30_000)
    path.write_bytes(data)
    with pytest.raises(p4dask.P4daskError, match=r"declares .* size limit"):
        p4dask.open_image(path)


def test_a_jpeg_past_pillows_limit_and_within_ours_is_read(tmp_path, monkeypatch):
    path = save(tmp_path / "a.jpg", scene((40, 40))[0])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read(path).shape == (40, 40, 3)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize(
    ("values", "cause"),
    [(np.uint16(1024), "value 1024"), (np.int16(-3), "value -3"), (np.float32(1), "float32")],
)
def test_values_outside_ten_bits_are_refused(tmp_path, values, cause):
    tifffile.imwrite(tmp_path / "a.tif", np.full((20, 20), values))
    with pytest.raises(p4dask.P4daskError, match=cause):
        read(tmp_path / "a.tif")
