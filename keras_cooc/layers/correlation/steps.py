"""What the searches and the gradient share: working in steps that stay in the processor's cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

# Elements in the largest array of one step. Smaller steps drown in the cost of starting an
# operation, and larger ones fall out of the cache.
SIZE = 2**20
# Steps in flight: one computes while the other starts its next operation. More only take memory.
PARALLEL = 2
# On a GPU, TensorFlow does int32 arithmetic on the host, which would stall every step.
INDEX = tf.int64


class Offsets(NamedTuple):
    """Rows and columns: each pair's best offset, or how far the search reaches."""

    dy: tf.Tensor
    dx: tf.Tensor


# From maps and the reach to every pair's largest correlation and its offset, each (batch, n, n).
Search = Callable[[tf.Tensor, Offsets], tuple[tf.Tensor, Offsets]]


def search_in_groups(
    downward: Callable[[tf.Tensor], tuple[tf.Tensor, Offsets]], maps: tf.Tensor, size: tf.Tensor
) -> tuple[tf.Tensor, Offsets]:
    """Search `size` images at a time, given a search of half of the offsets.

    Pair (i, j) takes the result of (j, i), at the opposite offset, where that is better.
    """

    def search(images: tf.Tensor) -> tuple[tf.Tensor, Offsets]:
        values, offsets = downward(images)
        swapped = tf.transpose(values, [0, 2, 1])
        index = tf.range(tf.shape(values, INDEX)[1])
        # Both orders must settle a tie alike, for the gradient counts on opposite offsets.
        keep = (values > swapped) | ((values >= swapped) & (index[:, None] <= index))
        return tf.maximum(values, swapped), Offsets(
            *(tf.where(keep, offset, -tf.transpose(offset, [0, 2, 1])) for offset in offsets)
        )

    return map_groups(search, maps, (maps.dtype, Offsets(INDEX, INDEX)), size)


def map_groups(function: Callable, inputs: Any, dtypes: Any, size: tf.Tensor) -> Any:
    """Apply `function` to equal groups of at most `size` rows of `inputs`, and join the results."""
    rows = tf.shape(tf.nest.flatten(inputs)[0])[0]
    groups, size = equal_groups(rows, size)

    def split(tensor: tf.Tensor) -> tf.Tensor:
        shape = tf.unstack(tf.shape(tensor))[1:]
        # `tf.pad` has no GPU kernel for int64.
        padding = tf.zeros([groups * size - rows, *shape], tensor.dtype)
        return tf.reshape(tf.concat([tensor, padding], axis=0), [groups, size, *shape])

    def join(tensor: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tensor, [-1, *tf.unstack(tf.shape(tensor))[2:]])[:rows]

    results = tf.map_fn(
        function,
        tf.nest.map_structure(split, inputs),
        fn_output_signature=dtypes,
        parallel_iterations=PARALLEL,
    )
    return tf.nest.map_structure(join, results)


def equal_groups(count: tf.Tensor, most: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the number and the size of the fewest equal groups, of at most `most`, for `count`."""
    groups = tf.maximum(-(-count // tf.maximum(most, 1)), 1)
    return groups, tf.maximum(-(-count // groups), 1)


def peaks(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return each column's maximum and the first row that holds it."""
    largest = tf.reduce_max(values, axis=0)
    return largest, row_of(claim(values, largest), tf.shape(values)[0])


def claim(values: tf.Tensor, largest: tf.Tensor, first_row: tf.Tensor = 0) -> tf.Tensor:
    """Return the best claim of any row of `values` to hold each column's `largest`.

    `tf.argmax` is several times slower. Here a row that holds the maximum scores its own number
    times a tiny negative step, and any other scores its shortfall, which is far lower.
    """
    numbers = tf.cast(first_row + tf.range(tf.shape(values)[0]), values.dtype)
    return tf.reduce_max(tf.minimum(values - largest, numbers[:, None] * _tiny(values)), axis=0)


def row_of(claims: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Return the row, of `rows`, that made each claim."""
    row = claims / _tiny(claims)
    # A column with a NaN must still name a row that exists.
    return tf.cast(tf.where(row < tf.cast(rows, row.dtype), row, 0), INDEX)


def _tiny(values: tf.Tensor) -> float:
    return -(2.0**-120) if values.dtype == tf.float32 else -(2.0**-1000)
