"""Turning a photo upright within a graph. TensorFlow's decoders ignore its orientation tag."""

import tensorflow as tf

from keras_cooc.serving.binary import cut, holds, length, number

_TAG = 0x0112
_ENTRY = 12  # bytes in an entry of a TIFF directory
_LONG = 4  # the type of a 32-bit value; the standard asks for 16 bits, but some writers differ


def orientation(exif: tf.Tensor, xmp: tf.Tensor) -> tf.Tensor:
    """Return the orientation that EXIF data gives, or else XMP data. 1 to 8 have a meaning."""
    exif = tf.strings.regex_replace(exif, r"^(Exif\x00\x00)+", "")
    little = cut(exif, 0, 2) == b"II"
    directory = number(exif, 4, 4, little)
    entries = cut(exif, directory + 2, _ENTRY * number(exif, directory, 2, little))
    entries = cut(entries, 0, length(entries) // _ENTRY * _ENTRY)
    rows = tf.cast(tf.reshape(tf.io.decode_raw(entries, tf.uint8), [-1, _ENTRY]), tf.int64)
    tags = tf.where(little, rows[:, 0] + 256 * rows[:, 1], 256 * rows[:, 0] + rows[:, 1])
    is_tiff = holds(exif, 0, b"II*\0") | holds(exif, 0, b"MM\0*")
    found = tf.where((tags == _TAG) & is_tiff)

    def from_exif() -> tf.Tensor:
        at = _ENTRY * found[-1, 0]
        short, long = (number(entries, at + 8, size, little) for size in (2, 4))
        return tf.where(number(entries, at + 2, 2, little) == _LONG, long, short)

    def from_xmp() -> tf.Tensor:
        digit = tf.strings.regex_replace(xmp, r'^\C*?tiff:Orientation(?:="|>)(\d)\C*$', r"\1")
        return tf.where(length(digit) == 1, number(digit, 0, 1) - ord("0"), 1)

    return tf.cond(tf.size(found) > 0, from_exif, from_xmp)


def upright(square: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Undo `orientation` on a square of pixels. Stretching a photo commutes with turning it."""

    def among(*values: int) -> tf.Tensor:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    turned = tf.cond(among(5, 6, 7, 8), lambda: tf.transpose(square, [1, 0, 2]), lambda: square)
    mirrored = tf.cond(among(2, 3, 6, 7), lambda: tf.reverse(turned, [1]), lambda: turned)
    return tf.cond(among(3, 4, 7, 8), lambda: tf.reverse(mirrored, [0]), lambda: mirrored)
