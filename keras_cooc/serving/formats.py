"""JPEG, PNG, GIF and BMP within a graph, to the same pixels as `data.read_photo` gives.

Each function reads a file's header, and says how to make TensorFlow's decoder get it right.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from keras_cooc.data.photos import GREY_DEPTHS
from keras_cooc.serving.binary import Offset, cut, holds, length, number, octets, offset
from keras_cooc.serving.orientation import orientation

# These bound the time that a walk through a hostile file takes. Real files have far fewer parts.
_MOST_SEGMENTS = 2**12
_MOST_BLOCKS = 2**16
_CHUNK_BYTES = 2**16


@dataclass(frozen=True)
class Header:
    """What is known of a file before it is decoded.

    Attributes:
        height: Its height in pixels, or 0 if the header does not make sense.
        width: Its width.
        decode: Returns uint8 RGB (height, width, 3), which is empty if the file is damaged.
        orientation: Its EXIF orientation.
        supported: False for a variant that the decoder would refuse or misread.
    """

    height: tf.Tensor
    width: tf.Tensor
    decode: Callable[[], tf.Tensor]
    orientation: Offset = 1
    supported: tf.Tensor | bool = True


def jpeg(file: tf.Tensor, side: int) -> Header:
    """Read a JPEG's segments up to its first scan."""
    start_of_scan, app1, app14, window = 0xDA, 0xE1, 0xEE, 64
    frames = tf.constant([code for code in range(0xC0, 0xD0) if code not in (0xC4, 0xC8, 0xCC)])

    def step(at: tf.Tensor, _: tf.Tensor, found: dict[str, tf.Tensor]) -> tuple:
        # Decoders pass over padding, stray bytes, and the markers that have no length.
        ahead = octets(file, at, window + 1)
        codes = ahead[1:]
        marks = (ahead[:-1] == 0xFF) & (codes >= 0xC0) & (codes < 0xFF)
        marks &= (codes < 0xD0) | (codes > 0xD9)
        skip, marked = tf.argmax(tf.cast(marks, tf.int32)), tf.reduce_any(marks)
        code = tf.where(marked, codes[skip], 0)
        size = tf.maximum(number(file, at + skip + 2, 2), 2)
        segment = cut(file, at + skip + 4, size - 2)
        wanted = {
            "frame": tf.reduce_any(tf.cast(code, tf.int32) == frames),
            "exif": (code == app1) & holds(segment, 0, b"Exif\0\0"),
            "adobe": (code == app14) & holds(segment, 0, b"Adobe"),
            "xmp": (code == app1) & holds(segment, 0, b"http://ns.adobe.com/xap/1.0/\0"),
        }
        at += tf.where(marked, skip + 2 + size, window)
        return at, code == start_of_scan, _keep_first(found, wanted, segment)

    _, scanned, found = tf.while_loop(
        lambda at, done, _: ~done & (at < length(file)),
        step,
        (offset(2), False, dict.fromkeys(["frame", "exif", "adobe", "xmp"], tf.constant(b""))),
        maximum_iterations=_MOST_SEGMENTS,
    )
    height, width = number(found["frame"], 1, 2), number(found["frame"], 3, 2)

    def decode_at(ratio: int) -> tf.Tensor:
        # The default transform is a faster one, whose errors move a probability by 0.05.
        options = {"ratio": ratio, "dct_method": "INTEGER_ACCURATE"}
        return _attempt(partial(tf.io.decode_jpeg, **options), file, channels=3)

    def decode() -> tf.Tensor:
        ratios = (1, 2, 4, 8)
        fitting = tf.minimum(height, width) >= side * offset(ratios[1:])
        largest = tf.reduce_sum(tf.cast(fitting, tf.int32))
        return tf.switch_case(largest, [partial(decode_at, ratio) for ratio in ratios])

    turn = orientation(found["exif"], found["xmp"])
    # Without Adobe's marker, decoders disagree on whether CMYK is stored inverted.
    agreed = (number(found["frame"], 5, 1) != 4) | (found["adobe"] != b"")
    return Header(tf.where(scanned, height, 0), width, decode, turn, agreed)


def png(file: tf.Tensor, side: int) -> Header:
    """Read a PNG's chunks."""

    def step(at: tf.Tensor, _: tf.Tensor, found: dict[str, tf.Tensor]) -> tuple:
        size, kind = number(file, at, 4), cut(file, at + 4, 4)
        is_text = (kind == b"tEXt") | (kind == b"zTXt") | (kind == b"iTXt")
        wanted = {
            "transparency": kind == b"tRNS",
            "exif": kind == b"eXIf",
            "xmp": is_text & holds(file, at + 8, b"XML:com.adobe.xmp\0"),
            "profile": is_text & holds(file, at + 8, b"Raw profile type exif\0"),
        }
        # Keeping at most what a JPEG's segment holds spares each step a large copy.
        chunk = cut(file, at + 4, 4 + tf.minimum(size, _CHUNK_BYTES))
        return at + size + 12, kind == b"IEND", _keep_first(found, wanted, chunk)

    _, ended, found = tf.while_loop(
        lambda at, done, _: ~done & (at < length(file)),
        step,
        (
            offset(8),
            False,
            dict.fromkeys(["transparency", "exif", "xmp", "profile"], tf.constant(b"")),
        ),
        maximum_iterations=_MOST_BLOCKS,
    )

    def deep_grey() -> tf.Tensor:
        decoder = partial(tf.io.decode_png, channels=1, dtype=tf.uint16)
        values = tf.cast(_or_else(decoder, file, tf.zeros([0, 0, 1], tf.uint16)), tf.int32)
        limits = tf.constant([2**depth for depth in GREY_DEPTHS])
        limit = tf.reduce_min(tf.where(tf.reduce_max(values) < limits, limits, limits[-1]))
        return tf.tile(tf.cast(values // (limit // 256), tf.uint8), [1, 1, 3])

    def decode() -> tf.Tensor:
        # Asked for an alpha channel that a file of under 8 bits lacks, TensorFlow makes it clear.
        has_alpha = (number(file, 25, 1) >= 4) | (found["transparency"] != b"")
        cases = [
            (holds(file, 24, b"\x10\0"), deep_grey),
            (has_alpha, lambda: _over_white(_attempt(tf.io.decode_png, file, channels=4))),
        ]
        return tf.case(cases, default=lambda: _attempt(tf.io.decode_png, file, channels=3))

    (xmp, xmp_read), (profile, profile_read) = _text(found["xmp"]), _text(found["profile"])
    exif = tf.cond(
        found["exif"] != b"",
        lambda: cut(found["exif"], 4, _CHUNK_BYTES),
        lambda: _from_hex(profile),
    )
    height = tf.where(ended & holds(file, 12, b"IHDR"), number(file, 20, 4), 0)
    supported = (xmp_read & profile_read) | (found["exif"] != b"")
    return Header(height, number(file, 16, 4), decode, orientation(exif, xmp), supported)


def _text(chunk: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the text of a PNG's chunk that begins with its kind, and whether it could be read."""
    # The keyword; then for zTXt a method, and for iTXt a flag, a method and two more strings.
    start = r"^(tEXt[^\0]*\0|zTXt[^\0]*\0\0|iTXt[^\0]*\0\C\C[^\0]*\0[^\0]*\0)"
    body = tf.strings.regex_replace(chunk, start, "", replace_global=False)

    def inflated() -> tuple[tf.Tensor, tf.Tensor]:
        inflate = partial(tf.io.decode_compressed, compression_type="ZLIB")
        text = _or_else(inflate, body, tf.constant(b""))
        return text, text != b""

    packed = tf.strings.regex_full_match(chunk, r"(zTXt|iTXt[^\0]*\0\x01)\C*")
    return tf.cond(packed, inflated, lambda: (body, tf.constant(True)))


def _from_hex(profile: tf.Tensor) -> tf.Tensor:
    """Return the bytes of ImageMagick's raw profile: three lines, and then hexadecimal digits."""
    digits = tf.strings.regex_replace(cut(profile, 0, 2 * _CHUNK_BYTES), r"^(.*\n){3}", "")
    codes = tf.io.decode_raw(tf.strings.regex_replace(digits, "[^0-9a-fA-F]", ""), tf.uint8)
    values = tf.cast(codes % 16 + codes // 64 * 9, tf.int32)
    pairs = tf.reshape(values[: tf.size(values) // 2 * 2], [-1, 2])
    every_byte = tf.constant([bytes([value]) for value in range(256)])
    return tf.strings.reduce_join(tf.gather(every_byte, (16 * pairs[:, 0] + pairs[:, 1]) % 256))


def gif(file: tf.Tensor, side: int) -> Header:
    """Read a GIF up to its first frame.

    TensorFlow unpacks every frame and shows what is transparent as black. So it gets a file of
    the first frame alone, in whose palette the transparent colour is white.
    """

    def palette_size(flags_at: Offset) -> tf.Tensor:
        flags = number(file, flags_at, 1)
        return flags // 128 * 3 * 2 ** (flags % 8 + 1)

    def past_blocks(start: tf.Tensor, most: int) -> tf.Tensor:
        [last] = tf.while_loop(
            lambda at: octets(file, at, 1)[0] > 0,
            lambda at: [at + 1 + octets(file, at, 1)[0]],
            [start],
            maximum_iterations=most,
        )
        return last + 1

    def step(at: tf.Tensor, clear: tf.Tensor) -> tuple:
        names_one = holds(file, at, b"!\xf9") & (number(file, at + 3, 1) % 2 == 1)
        clear = tf.where(names_one, number(file, at + 6, 1), clear)
        return past_blocks(at + 2, _MOST_SEGMENTS), clear

    shared = palette_size(10)
    frame, clear = tf.while_loop(
        lambda at, _: holds(file, at, b"!"), step, (13 + shared, offset(256)), maximum_iterations=16
    )

    def decode() -> tf.Tensor:
        own = palette_size(frame + 9)
        data = frame + 10 + own
        end = past_blocks(data + 1, _MOST_BLOCKS)

        def palette(at: Offset, size: tf.Tensor) -> tf.Tensor:
            old = cut(file, at, size)
            new = cut(old, 0, 3 * clear) + b"\xff\xff\xff" + cut(old, 3 * clear + 3, size)
            return cut(new, 0, size)

        parts = [cut(file, 0, 13), palette(13, shared), cut(file, frame, 10)]
        parts += [palette(frame + 10, own), cut(file, data, end - data), b";"]
        # Given a GIF of one frame, this decoder returns it without an axis for time.
        return _attempt(tf.io.decode_png, tf.strings.join(parts), channels=3)

    height = tf.where(holds(file, frame, b","), number(file, 8, 2, little=True), 0)
    fills_canvas = cut(file, frame + 1, 8) == b"\0\0\0\0" + cut(file, 6, 4)
    return Header(height, number(file, 6, 2, little=True), decode, supported=fills_canvas)


def bmp(file: tf.Tensor, side: int) -> Header:
    """Read a BMP's header. TensorFlow ignores its palette, compression and channel masks."""
    start, info, width, height, compression = (
        number(file, at, 4, little=True) for at in (10, 14, 18, 22, 30)
    )
    height = tf.minimum(height, 2**32 - height)  # it is negative when the top row comes first
    bits = number(file, 28, 2, little=True)
    plain = (compression == 0) & ((bits == 8) | (bits == 24) | (bits == 32))
    masked = (compression == 3) & (bits == 32) & holds(file, 54, b"\0\0\xff\0\0\xff\0\0\xff\0\0\0")
    has_alpha = masked & (info >= 56) & holds(file, 66, b"\0\0\0\xff")

    def decode() -> tf.Tensor:
        # The decoder refuses the spare bytes that some editors leave at the end.
        exact = cut(file, 0, start + height * ((width * bits + 31) // 32 * 4))
        picture = _attempt(tf.io.decode_bmp, exact, channels=4)

        def from_palette() -> tf.Tensor:
            colours = tf.reverse(tf.reshape(octets(file, 14 + info, 1024), [256, 4])[:, :3], [1])
            return tf.gather(tf.cast(colours, tf.uint8), tf.cast(picture[..., 0], tf.int32))

        cases = [(bits == 8, from_palette), (has_alpha, lambda: _over_white(picture))]
        return tf.case(cases, default=lambda: picture[..., :3])

    return Header(height, width, decode, supported=(info >= 40) & (plain | masked))


def _attempt(decoder: Callable[..., tf.Tensor], file: tf.Tensor, channels: int) -> tf.Tensor:
    """Decode `file`, or return an empty picture if the decoder fails."""
    return _or_else(partial(decoder, channels=channels), file, tf.zeros([0, 0, channels], tf.uint8))


def _or_else(operation: Callable, data: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    """Apply an operation that may fail.

    A failed operation would fail the request of every client in the batch, and `ignore_errors` is
    a graph's only way to catch one. A data set's function is set up on every call, so it holds
    that operation and no more.
    """
    attempt = tf.autograph.experimental.do_not_convert(lambda x: operation(x))
    result = tf.data.Dataset.from_tensors(data).map(attempt).ignore_errors()
    return result.concatenate(tf.data.Dataset.from_tensors(otherwise)).take(1).get_single_element()


def _keep_first(
    found: dict[str, tf.Tensor], wanted: dict[str, tf.Tensor], part: tf.Tensor
) -> dict[str, tf.Tensor]:
    return {name: tf.where(wanted[name] & (old == b""), part, old) for name, old in found.items()}


def _over_white(rgba: tf.Tensor) -> tf.Tensor:
    ink, alpha = 255 - tf.cast(rgba[..., :3], tf.uint16), tf.cast(rgba[..., 3:], tf.uint16)
    return tf.cast(255 - (ink * alpha + 127) // 255, tf.uint8)
