"""The search for the best offsets by one matrix product for each, over the cells that overlap.

Offsets of a like overlap go through one batched product, whose results are reduced at once.
"""

import math

import keras
import tensorflow as tf

from keras_cooc.layers.correlation import steps
from keras_cooc.layers.correlation.steps import INDEX, Offsets

# On square maps this many downward offsets have the same overlap, so that none is padded.
_TOGETHER = 4


def multiplications(height: int, width: int, reach: Offsets) -> float:
    """Count those for one pair."""
    rows, columns = (
        side * (2 * most + 1) - most * (most + 1)
        for side, most in zip((height, width), reach, strict=True)
    )
    return (rows * columns + height * width) / 2


def search(maps: tf.Tensor, reach: Offsets) -> tuple[tf.Tensor, Offsets]:
    """Return every pair's largest correlation and where it is, each (batch, n, n)."""
    _, height, width, n = keras.ops.shape(maps)
    offsets = _downward_offsets(height, width, reach)
    overlaps, places = _overlapping_cells(height, width, offsets)
    count, together = tf.unstack(tf.shape(offsets.dy))

    def downward(images: tf.Tensor) -> tuple[tf.Tensor, Offsets]:
        size = tf.shape(images)[0]
        cells = tf.pad(tf.reshape(images, [size, height * width, n]), [[0, 0], [0, 1], [0, 0]])
        rows = places + tf.cast(tf.range(size)[:, None] * (height * width + 1), INDEX)
        cells = tf.reshape(cells, [-1, n])

        def step(at: tf.Tensor, best: tf.Tensor, claims: tf.Tensor) -> tuple[tf.Tensor, ...]:
            fixed, moved = tf.unstack(tf.gather(cells, rows[at, ..., : overlaps[at]]), num=2)
            values = tf.reshape(tf.matmul(fixed, moved, transpose_a=True), [together, -1])
            largest = tf.maximum(best, tf.reduce_max(values, axis=0))
            earlier = tf.minimum(best - largest, claims)
            return at + 1, largest, tf.maximum(earlier, steps.claim(values, largest, at * together))

        lowest = tf.fill([size * n * n], tf.constant(-math.inf, maps.dtype))
        _, best, claims = tf.while_loop(
            lambda at, *_: at < count,
            step,
            (0, lowest, lowest),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None])),
            parallel_iterations=steps.PARALLEL,
        )
        found = tf.reshape(steps.row_of(claims, count * together), [size, n, n])
        table = (tf.cast(tf.reshape(x, [-1]), INDEX) for x in offsets)
        return tf.reshape(best, [size, n, n]), Offsets(*(tf.gather(x, found) for x in table))

    # This step has one large array, where the spectral one has two at least.
    each = together * (n + 2 * height * width)
    return steps.search_in_groups(downward, maps, 2 * steps.SIZE // n // each)


def _downward_offsets(height: tf.Tensor, width: tf.Tensor, reach: Offsets) -> Offsets:
    """Return half of the offsets as (steps, together), from the largest overlap to the smallest."""
    span = 2 * reach.dx + 1
    places = tf.range(reach.dx, (reach.dy + 1) * span)
    dy, dx = places // span, places % span - reach.dx
    order = tf.argsort((height - dy) * (width - tf.abs(dx)), direction="DESCENDING", stable=True)
    count, together = steps.equal_groups(tf.size(order), _TOGETHER)
    # The last offset repeats to fill its step.
    order = tf.gather(order, tf.minimum(tf.range(count * together), tf.size(order) - 1))
    return Offsets(*(tf.reshape(tf.gather(x, order), [count, together]) for x in (dy, dx)))


def _overlapping_cells(
    height: tf.Tensor, width: tf.Tensor, offsets: Offsets
) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each step's largest overlap, and the numbers of the cells that overlap.

    Those are (steps, 2, together, 1, cells): of the fixed map, and of the moved one. Each list is
    filled up with the number of a blank cell, which follows the map's last.
    """
    dy, dx = (x[:, :, None] for x in offsets)
    columns = width - tf.abs(dx)
    overlaps = (height - dy) * columns
    number = tf.range(height * width)
    fixed = number // columns * width + number % columns + tf.maximum(-dx, 0)
    both = tf.stack([fixed, fixed + dy * width + dx], axis=1)
    places = tf.where((number < overlaps)[:, None], both, height * width)
    return overlaps[:, 0, 0], tf.cast(places[:, :, :, None], INDEX)
