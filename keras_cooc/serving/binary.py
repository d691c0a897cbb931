"""Reading a file's bytes within a graph. Nothing here fails, wherever an offset points."""

from typing import TypeAlias

import tensorflow as tf

Offset: TypeAlias = tf.Tensor | int


def offset(value: Offset) -> tf.Tensor:
    """Return `value` in the type of all offsets, which holds any sum of 32-bit fields."""
    return tf.convert_to_tensor(value, tf.int64)


def length(data: tf.Tensor) -> tf.Tensor:
    """Return the number of bytes."""
    return tf.cast(tf.strings.length(data), tf.int64)


def cut(data: tf.Tensor, at: Offset, size: Offset) -> tf.Tensor:
    """Return `size` bytes from `at` on, or as many as there are."""
    return tf.strings.substr(data, tf.minimum(offset(at), length(data)), offset(size))


def holds(data: tf.Tensor, at: Offset, text: bytes) -> tf.Tensor:
    """Return whether `text` stands at `at`."""
    return cut(data, at, len(text)) == text


def octets(data: tf.Tensor, at: Offset, size: int) -> tf.Tensor:
    """Return `size` bytes as int64 (size,), with zeros past the end."""
    return tf.cast(tf.io.decode_raw(cut(data, at, size), tf.uint8, fixed_length=size), tf.int64)


def number(data: tf.Tensor, at: Offset, size: int, little: tf.Tensor | bool = False) -> tf.Tensor:
    """Return the unsigned integer of `size` bytes at `at`: big-endian, unless `little`."""
    rising = [256**place for place in range(size)]
    places = tf.where(little, tf.constant(rising, tf.int64), tf.constant(rising[::-1], tf.int64))
    return tf.reduce_sum(octets(data, at, size) * places)
