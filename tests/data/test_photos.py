import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from keras_cooc.data import find_photos, read_photo
from keras_cooc.errors import PhotoError


@pytest.mark.parametrize(("kind", "count"), [("colour", 24), ("grey", 4)])
def test_every_way_of_saving_shows_the_same_picture(shared, kind, count):
    folder = shared / "data/as-saved" / kind
    reference = np.asarray(Image.open(folder / "reference.png").convert("RGB"), int)
    errors = {p.name: np.abs(read_photo(p) - reference).mean() for p in find_photos(folder)}
    assert len(errors) == count
    assert max(errors.values()) < 4, errors


@pytest.mark.parametrize("min_side", [None, 16])
@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.webp", "cut.heic", "cut.tif"])
def test_half_a_file_is_never_half_decoded(tmp_path, scene, name, min_side):
    path = tmp_path / name
    scene(0).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(PhotoError, match=name):
        read_photo(path, min_side)


@pytest.mark.parametrize("content", [None, b"", b"<html>", b"%!PS-Adobe-3.0 EPSF-3.0\n"])
def test_what_is_no_photo_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "x.jpg").write_bytes(content)
    with pytest.raises(PhotoError, match=r"x\.jpg: (No such file|.* not a photo)"):
        read_photo(tmp_path / "x.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [14_143, 60_000])
def test_a_photo_past_the_limit_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "huge.png")
    content = bytearray((tmp_path / "huge.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(PhotoError, match=r"huge\.png.*200 megapixels"):
        read_photo(tmp_path / "huge.png")


@pytest.mark.filterwarnings("error")
def test_a_phones_200_megapixel_photo_is_read_without_warning(tmp_path):
    Image.new("L", (16_320, 12_240), 90).save(tmp_path / "phone.jpg")
    pixels = read_photo(tmp_path / "phone.jpg", min_side=224)
    assert pixels.shape == (1530, 2040, 3)
    assert (pixels == 90).all()


@pytest.mark.parametrize(("min_side", "ratio"), [(50, 8), (51, 4), (100, 4), (101, 2), (202, 1)])
def test_a_jpeg_is_decoded_at_the_smallest_scale_that_is_enough(tmp_path, scene, min_side, ratio):
    scene(0, (601, 403)).save(tmp_path / "a.jpg")
    assert read_photo(tmp_path / "a.jpg", min_side).shape == (-(-403 // ratio), -(-601 // ratio), 3)


def test_a_box_is_in_upright_pixels_at_any_scale(tmp_path, scene):
    upright = scene(0, (320, 640))
    exif = Image.Exif()
    exif[274] = 6
    path = tmp_path / "turned.jpg"
    upright.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)
    expected = upright.crop((160, 400, 320, 600))
    overrunning = (160, 400, 900, 600)
    assert np.abs(read_photo(path, box=overrunning) - np.asarray(expected, int)).mean() < 2
    small = read_photo(path, min_side=25, box=overrunning)
    assert np.abs(small - np.asarray(expected.reduce(4), int)).mean() < 4
    with pytest.raises(PhotoError, match="box"):
        read_photo(path, box=(330, 0, 400, 50))


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_as_pillow_turns_it(tmp_path, orientation, suffix):
    file, exif = tmp_path / f"photo.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    noise = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    Image.fromarray(noise).save(file, exif=exif)
    with Image.open(file) as image:
        np.testing.assert_array_equal(read_photo(file), ImageOps.exif_transpose(image))


def test_an_odd_tag_beside_the_orientation_does_no_harm(tmp_path):
    turned, resolution_as_text = (0x0112, 3, 1, b"\6\0\0\0"), (0x011A, 2, 3, b"72\0\0")
    tags = b"".join(struct.pack("<HHI4s", *tag) for tag in (turned, resolution_as_text))
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.new("RGB", (9, 6)).save(tmp_path / "photo.jpg", exif=exif, dpi=(72, 72))
    assert read_photo(tmp_path / "photo.jpg").shape == (9, 6, 3)


def test_what_is_transparent_shows_white(tmp_path):
    pixels = np.array([[[9, 8, 7, 255], [9, 8, 7, 0]]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / "cut-out.png")
    for source in (pixels, tmp_path / "cut-out.png"):
        assert read_photo(source).tolist() == [[[9, 8, 7], [255, 255, 255]]]


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 1), (4, 5, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_arrays_become_rgb_bytes(shape, dtype):
    expected = np.full((4, 5, 3), 77, np.uint8)
    np.testing.assert_array_equal(read_photo(np.full(shape, 77, dtype)), expected, strict=True)


@pytest.mark.parametrize(
    ("pixels", "complaint"),
    [
        (np.zeros((3, 8, 8)), "channels"),
        (np.zeros((2, 8, 8, 3)), "channels"),
        (np.zeros((0, 8, 3)), "channels"),
        (np.full((8, 8), 0.5), "multiply by 255"),
        (np.full((8, 8), -1), "0 to 255"),
        (np.full((8, 8), np.nan), "0 to 255"),
        (np.full((8, 8), "a"), "numbers"),
    ],
)
def test_doubtful_arrays_are_refused(pixels, complaint):
    with pytest.raises(PhotoError, match=complaint):
        read_photo(pixels)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
def test_a_large_photo_is_shrunk_to_the_same_picture(tmp_path, scene, mode):
    scene(0, (2400, 1800)).convert(mode).save(tmp_path / "large.tif")
    small, whole = read_photo(tmp_path / "large.tif", 30), read_photo(tmp_path / "large.tif")
    assert (small.shape, whole.shape) == ((120, 160, 3), (1800, 2400, 3))
    assert np.abs(small - np.asarray(Image.fromarray(whole).reduce(15), int)).mean() < 1


def test_a_photo_that_memory_cannot_hold_is_named(tmp_path, scene, monkeypatch):
    def refuse(*_):
        raise MemoryError

    scene(0).save(tmp_path / "vast.png")
    monkeypatch.setattr(Image.core, "new", refuse)
    with pytest.raises(PhotoError, match=r"vast\.png: there is not enough memory"):
        read_photo(tmp_path / "vast.png")


@pytest.mark.parametrize("depth", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_grey_of_fewer_bits_than_its_file_is_not_dark(tmp_path, scene, depth, suffix):
    grey = np.asarray(ImageOps.autocontrast(scene(0).convert("L")))
    Image.fromarray(grey.astype(np.uint16) << depth - 8).save(tmp_path / f"deep.{suffix}")
    np.testing.assert_array_equal(read_photo(tmp_path / f"deep.{suffix}")[..., 0], grey)
    corner = read_photo(tmp_path / f"deep.{suffix}", box=(0, 0, 3, 2))
    np.testing.assert_array_equal(corner[..., 0], grey[:2, :3])


def test_a_tiff_that_declares_12_bits_is_scaled_by_those_however_dark():
    values = [(256, 2), (257, 1), (258, 12), (259, 1), (262, 1), (273, 110), (278, 1), (279, 3)]
    tags = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in values)
    file = b"II*\0" + struct.pack("<IH", 8, len(values)) + tags + bytes(4)
    assert read_photo(file + b"\xff\xf0\x00")[0, :, 0].tolist() == [255, 0]
    assert read_photo(file + b"\x10\x00\x00")[0, :, 0].tolist() == [16, 0]


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("min_side", [None, 8])
def test_a_jpeg_may_lack_its_end_marker_but_nothing_else(tmp_path, scene, progressive, min_side):
    scene(0).save(tmp_path / "whole.jpg", progressive=progressive)
    whole = (tmp_path / "whole.jpg").read_bytes()
    np.testing.assert_array_equal(read_photo(whole[:-2], min_side), read_photo(whole, min_side))
    with pytest.raises(PhotoError, match="truncated"):
        read_photo(whole[:-60], min_side)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.jpg", {"exif": b"Exif\0\0nonsense" * 3, "dpi": (72, 72)}),
        ("a.png", {"exif": b"Exif\0\0nonsense" * 3}),
        ("a.webp", {"exif": b"Exif\0\0II*\0\xff\xff\xff\0", "lossless": True}),
        ("a.png", {"icc_profile": bytes(3_000_000)}),
        ("a.mpo", {"save_all": True, "append_images": [Image.new("RGB", (9, 9))]}),
    ],
)
def test_what_lies_beside_the_picture_does_no_harm(tmp_path, scene, name, options):
    scene(0).save(tmp_path / name, **options)
    (photo,) = find_photos(tmp_path)
    assert (
        np.abs(read_photo(photo, box=(0, 0, 160, 120), min_side=99) - np.int16(scene(0))).mean() < 3
    )
