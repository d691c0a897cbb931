"""The graph must give the pixels that Pillow gives `predict`."""

import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_cooc import pixels
from keras_cooc.serving.reading import read_files

SIDE = 24
ROUNDING = 0.02  # in grey levels, from turning a photo after its resizing rather than before


@pytest.fixture(scope="module")
def read():
    spec = tf.TensorSpec([None], tf.string)
    graph = tf.function(lambda x: read_files(x, SIDE), input_signature=[spec], autograph=False)

    def read(*files):
        squares, errors = graph(tf.constant(files))
        return squares.numpy(), [error.decode().split(":")[0] for error in errors.numpy()]

    return read


@pytest.fixture
def check(read):
    def check(file, tolerance=ROUNDING):
        [square], [error] = read(file)
        assert error == ""
        np.testing.assert_allclose(square, pixels.load(io.BytesIO(file), SIDE), atol=tolerance)
        return square

    return check


def noise(mode="RGB", size=(45, 31)):
    values = np.random.default_rng(0).bytes(len(Image.new(mode, size).tobytes()))
    return Image.frombytes(mode, size, values)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def segment(code, content):
    return bytes([0xFF, code]) + struct.pack(">H", len(content) + 2) + content


def jpeg_with(*segments):
    return b"\xff\xd8" + b"".join(segments) + saved(noise(), "JPEG")[2:]


def exif(orientation, order="<", kind="H"):
    """EXIF data whose directory comes late, with the tag between two others."""
    types = {"H": 3, "I": 4}
    entries = [
        struct.pack(f"{order}HHI{kind}", tag, types[kind], 1, value).ljust(12, b"\0")
        for tag, value in [(0x0100, 3), (0x0112, orientation), (0x0128, 2)]
    ]
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI6xH", 42, 14, len(entries))
    return b"Exif\0\0" + start + b"".join(entries) + bytes(4)


def chunk(kind, content):
    checksum = zlib.crc32(kind + content)
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)


def patched(file, at, new):
    return file[:at] + new + file[at + len(new) :]


@pytest.mark.parametrize("order", "<>")
def test_every_orientation_in_either_byte_order(check, order):
    squares = [check(jpeg_with(segment(0xE1, exif(turn, order)))) for turn in range(1, 9)]
    assert len({square.round().tobytes() for square in squares}) == 8


TURNED = segment(0xE1, exif(6))
XMP = b'http://ns.adobe.com/xap/1.0/\0<x a="\xe9\n" tiff:Orientation="6"/>'
THUMBNAIL = jpeg_with(segment(0xE1, exif(3)))
ALL_TURNED_ONCE = {
    "as 32 bits": jpeg_with(segment(0xE1, exif(6, ">", "I"))),
    "after large segments": jpeg_with(*[segment(0xE2, b"\xff" * 65533)] * 3, TURNED),
    "after an empty segment": jpeg_with(segment(0xFE, b""), TURNED),
    "after padding": jpeg_with(b"\xff" * 131, TURNED),
    "after stray bytes": jpeg_with(segment(0xFE, b"x"), b"\0\1\xff\0" * 50, TURNED),
    "after a thumbnail with its own": jpeg_with(segment(0xED, THUMBNAIL), TURNED),
    "before a second picture": jpeg_with(TURNED) + THUMBNAIL,
    "after XMP that differs": jpeg_with(segment(0xE1, XMP.replace(b'"6"', b'"3"')), TURNED),
    "in XMP alone": jpeg_with(segment(0xE1, XMP)),
}


@pytest.mark.parametrize("case", ALL_TURNED_ONCE)
def test_orientation_is_found(check, case):
    np.testing.assert_array_equal(check(ALL_TURNED_ONCE[case]), check(jpeg_with(TURNED)))


@pytest.mark.parametrize(
    "content", [exif(0), exif(9), exif(6)[:38], exif(6)[:6], patched(exif(6), 10, b"\xff" * 4)]
)
def test_senseless_exif_leaves_the_photo_as_it_is(read, content):
    (odd, plain), errors = read(jpeg_with(segment(0xE1, content)), jpeg_with())
    assert errors == ["", ""]
    np.testing.assert_array_equal(odd, plain)


def test_png_orientation_before_or_after_the_pixels(check):
    plain = saved(noise(), "PNG")
    before = check(saved(noise(), "PNG", exif=exif(8)))
    after = check(plain[:-12] + chunk(b"eXIf", exif(8)[6:]) + plain[-12:])
    np.testing.assert_array_equal(before, after)
    assert np.abs(before - check(plain)).max() > 50


@pytest.mark.parametrize("short", [47, 48, 95, 96, 191, 192, 401])
def test_large_jpegs_are_reduced_as_predict_reduces_them(check, short):
    check(saved(noise(size=(short + 37, short)), "JPEG"), tolerance=0)
    check(saved(noise(size=(short, short + 37)), "JPEG", progressive=True), tolerance=0)


def top_down(bmp):
    return patched(bmp, 22, struct.pack("<i", -31))


def bmp_with_masks(masks):
    plain = saved(noise("RGBA"), "BMP")
    readout = patched(patched(plain[:54], 10, struct.pack("<II", 122, 108)), 30, b"\3")
    return readout + struct.pack("<4I52x", *masks) + plain[54:]


PALETTE = noise().quantize(200)
FRAMES = {"save_all": True, "append_images": [PALETTE.rotate(90), PALETTE.rotate(180)]}
VARIANTS = {
    "grey JPEG": saved(noise("L"), "JPEG"),
    **{f"{mode} PNG": saved(noise(mode), "PNG") for mode in ("1", "L", "LA", "I;16", "RGBA")},
    "2-bit palette PNG": saved(noise().quantize(4), "PNG", bits=2),
    "PNG with a clear palette": saved(PALETTE, "PNG", transparency=bytes(range(200))),
    "PNG with a clear colour": saved(noise(), "PNG", transparency=noise().getpixel((9, 9))),
    "PNG with a clear grey": saved(noise("L"), "PNG", transparency=7),
    "animated PNG": saved(PALETTE, "PNG", **FRAMES),
    "GIF": saved(PALETTE, "GIF", interlace=False, comment=b"x" * 600),
    "clear GIF": saved(PALETTE, "GIF", transparency=5),
    "clear GIF with its own palette": saved(
        PALETTE, "GIF", transparency=5, include_color_table=True
    ),
    "animated GIF": saved(PALETTE, "GIF", loop=0, **FRAMES),
    **{f"{mode} BMP": saved(noise(mode), "BMP") for mode in ("L", "RGB", "RGBA")},
    "palette BMP": saved(PALETTE, "BMP"),
    "BMP with spare bytes": saved(noise(), "BMP") + b"\0\0",
    "BMP from the top": top_down(saved(noise(), "BMP")),
    "clear BMP": bmp_with_masks([0xFF0000, 0xFF00, 0xFF, 0xFF000000]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_of_each_format(check, name):
    check(VARIANTS[name], tolerance=0)


def test_cmyk_differs_only_by_rounding(check):
    check(saved(noise("CMYK"), "JPEG"), tolerance=1.3)


def test_photos_as_people_save_them(read, check, shared):
    for path in sorted(shared.glob("data/as-saved/[cg]*/*")):
        with Image.open(path) as image:
            decodable = image.format in ("JPEG", "PNG", "GIF", "BMP")
        if decodable:
            check(path.read_bytes())
        else:
            assert read(path.read_bytes())[1] == ["unsupported"], path
    broken = [path.read_bytes() for path in sorted(shared.glob("data/as-saved/broken/*"))]
    assert read(*broken)[1] == ["damaged", "unsupported", "unsupported"]


def test_what_the_decoder_would_misread_is_refused(read):
    files = [
        saved(noise("1"), "BMP"),
        patched(VARIANTS["palette BMP"], 30, b"\1"),  # run-length coded
        bmp_with_masks([0xFF, 0xFF00, 0xFF0000, 0xFF000000]),
        patched(VARIANTS["GIF"], 6, struct.pack("<H", 90)),  # a frame smaller than its canvas
    ]
    assert read(*files)[1] == ["unsupported"] * len(files)


def test_size_is_judged_from_the_header(read):
    jpeg, png = jpeg_with(), saved(noise(), "PNG")
    files = [
        patched(jpeg, jpeg.index(b"\xff\xc0") + 5, struct.pack(">HH", 14143, 14143)),
        patched(png, 16, struct.pack(">II", 7072, 7072)),
        patched(png, 16, b"\xff" * 8),
        patched(saved(noise(), "BMP"), 18, struct.pack("<ii", 7072, -7072)),
        VARIANTS["GIF"].replace(struct.pack("<HH", 45, 31), struct.pack("<HH", 7072, 7072)),
    ]
    assert read(*files)[1] == ["too large"] * len(files)


WHOLE = {
    "JPEG": jpeg_with(segment(0xED, THUMBNAIL), TURNED),
    "progressive JPEG": saved(noise(), "JPEG", progressive=True),
    "PNG": VARIANTS["PNG with a clear palette"],
    "GIF": VARIANTS["clear GIF"],
    "BMP": VARIANTS["palette BMP"],
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_is_cut_off_is_never_half_decoded(read, name):
    file = WHOLE[name]
    ends = [*range(0, 40, 3), *range(40, len(file) - 20, len(file) // 30)]
    squares, errors = read(*(file[:end] for end in ends))
    assert all(errors)
    assert not squares.any()


@pytest.mark.parametrize("name", WHOLE)
def test_damage_never_reaches_the_rest_of_a_batch(read, name):
    file, random = WHOLE[name], np.random.default_rng(0)
    places = [*range(8, 34), *random.integers(len(file), size=60)]
    squares, errors = read(file, *(patched(file, at, random.bytes(3)) for at in places), file)
    assert "damaged" in errors
    assert errors[0] == errors[-1] == ""
    np.testing.assert_array_equal(squares[[0, -1]], read(file, file)[0])


@pytest.mark.parametrize("depth", [8, 10, 12, 14, 16])
def test_grey_of_fewer_bits_than_its_png(check, depth):
    values = np.random.default_rng(0).integers(0, 2**depth, (31, 45), np.uint16)
    assert check(saved(Image.fromarray(values), "PNG")).mean() > 100


PROFILE = b"\nexif\n      62\n" + exif(6).hex("\n", -36).encode()
TEXTS = {
    "a raw profile": chunk(b"tEXt", b"Raw profile type exif\0" + PROFILE),
    "a packed profile": chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(PROFILE)),
    "XMP": chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + b'<x tiff:Orientation="6"/>'),
    "packed XMP": chunk(
        b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b'<x tiff:Orientation="6"/>')
    ),
}


@pytest.mark.parametrize("case", TEXTS)
def test_a_pngs_orientation_in_its_text(check, case):
    plain = saved(noise(), "PNG")
    turned = check(plain[:33] + TEXTS[case] + plain[33:])
    np.testing.assert_array_equal(turned, check(saved(noise(), "PNG", exif=exif(6))))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_corrupt_exif_and_a_large_profile_give_predicts_picture(check):
    check(jpeg_with(segment(0xE1, patched(exif(6), 8, b"??"))))
    check(saved(noise(), "PNG", icc_profile=bytes(3_000_000)))


def test_what_the_graph_could_misread_gets_an_error(read):
    cmyk, png = saved(noise("CMYK"), "JPEG"), saved(noise(), "PNG")
    unreadable_text = chunk(b"zTXt", b"Raw profile type exif\0\0nonsense")
    _, errors = read(cmyk.replace(b"Adobe", b"Other"), png[:33] + unreadable_text + png[33:])
    assert errors == ["unsupported"] * 2
