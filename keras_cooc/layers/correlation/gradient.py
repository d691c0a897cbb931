"""The gradient of the maximal correlation, which flows through each pair's best offset."""

import keras
import tensorflow as tf

from keras_cooc.layers.correlation import steps
from keras_cooc.layers.correlation.steps import INDEX, Offsets


def gradient(maps: tf.Tensor, reach: Offsets, offsets: Offsets, upstream: tf.Tensor) -> tf.Tensor:
    """Give map k the sum over j of map j, moved by their best offset, times g[k, j] + g[j, k]."""
    _, height, width, n = keras.ops.shape(maps)
    # For each dy, where a moved map's rows lie after its first; outside the map, the blank row.
    y = tf.range(-reach.dy, reach.dy + 1)[:, None] + tf.range(height)
    row_steps = tf.cast(2 * tf.where((y >= 0) & (y < height), y, height), INDEX)

    def group_gradient(group: tuple[tf.Tensor, Offsets, tf.Tensor]) -> tf.Tensor:
        images, (dy, dx), weights = group
        rows, first_row = _shifted_rows(images, dx, reach.dx)

        def sum_partners(pairs: tuple[tf.Tensor, ...]) -> tf.Tensor:
            first_row, dy, weights = pairs
            moved = tf.gather(rows, tf.gather(row_steps, dy) + first_row[:, :, None])
            return tf.matmul(weights[:, None], tf.reshape(moved, [-1, n, height * width]))

        weights += tf.transpose(weights, [0, 2, 1])
        dy += tf.cast(reach.dy, INDEX)
        pairs = tuple(tf.reshape(part, [-1, n]) for part in (first_row, dy, weights))
        sums = steps.map_groups(sum_partners, pairs, maps.dtype, steps.SIZE // n // height // width)
        return tf.transpose(tf.reshape(sums, [-1, n, height, width]), [0, 2, 3, 1])

    size = steps.SIZE // n // height // width // (reach.dx + 1)
    return steps.map_groups(group_gradient, (maps, offsets, upstream), maps.dtype, size)


def _shifted_rows(
    images: tf.Tensor, dx: tf.Tensor, reach: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Tabulate the maps' rows at every horizontal shift, so that moving a map only copies rows.

    Returns:
        The table, (rows, width), and for each pair (k, j) of `dx` the index in it of the first row
        of map j moved by that much. Its next rows follow at every second index, then a blank one.
    """
    count, height, width, n = keras.ops.shape(images)
    maps = tf.transpose(images, [0, 3, 1, 2])
    flat = tf.reshape(tf.pad(maps, [[0, 0], [0, 0], [0, 1], [reach, width - reach]]), [-1])
    # Repeating the array one element short moves each copy one further to the left. Padded rows
    # fill two rows of the table, so a shift by a whole width more is simply the next of those.
    copies = tf.minimum(2 * reach + 1, width)
    repeated = tf.reshape(tf.tile(flat[None, :-1], [copies + 1, 1]), [-1])
    table = tf.reshape(repeated[: copies * tf.size(flat)], [-1, width])

    shift = tf.range(2 * reach + 1)
    shift_starts = shift % width * (tf.size(flat) // width) + shift // width
    map_starts = tf.reshape(tf.range(count * n) * 2 * (height + 1), [count, 1, n])
    starts = tf.gather(tf.cast(shift_starts, INDEX), dx + tf.cast(reach, INDEX))
    return table, starts + tf.cast(map_starts, INDEX)
