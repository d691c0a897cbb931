"""Expectation-maximisation of a mixture over chunks, on the current `tf.distribute` strategy.

Parameters are NumPy arrays in float64 between steps; the E step runs in the descriptors' type.
"""

import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances_argmin

from keras_cooc.errors import DataError
from keras_cooc.gmm import streams
from keras_cooc.gmm.mixture import Mixture, Quadratic, moments, quadratic

# A component that holds less of a descriptor than this stays where it is.
_LEAST_COUNT = 1e-6
_SAMPLE_PER_COMPONENT = 32
_LEAST_SAMPLE = 8192
_PIECES = 4


class Expectation(NamedTuple):
    """Sums over all descriptors, x being a descriptor less `centre`: Σ γ, Σ γ x and Σ γ x²."""

    centre: np.ndarray
    counts: np.ndarray
    first: np.ndarray
    second: np.ndarray
    mean_log_likelihood: float


def accumulate(totals: Any, form: Quadratic, chunk: tf.Tensor) -> Any:
    """Add a chunk's `moments` to running totals, whose float64 suits any number of chunks."""
    # Independent pieces let one's softmax run beside another's matrix product.
    sizes = (tf.shape(chunk)[0] + tf.range(_PIECES)) // _PIECES
    pieces = [moments(form, piece) for piece in tf.split(chunk, sizes, num=_PIECES)]
    return tuple(
        total + tf.cast(tf.add_n(parts), tf.float64)
        for total, *parts in zip(totals, *pieces, strict=True)
    )


_accumulate = tf.function(accumulate, autograph=False, reduce_retracing=True)


def expect(mixture: Mixture, source: Any, dtype: np.dtype) -> Expectation:
    """Run the E step. Each replica sums its own chunks, and they meet once, at the end."""
    strategy = tf.distribute.get_strategy()
    components, dim = mixture.means.shape
    form = quadratic(Mixture(*(array.astype(dtype) for array in mixture)))

    replicas = _local_replicas(strategy)
    workers = strategy.num_replicas_in_sync // len(replicas)
    share = streams.arrays(source, replicas[0] // len(replicas), workers)
    chunks = streams.chunks(share, dim, dtype)
    totals = (
        _scatter(strategy, [np.zeros((components, 1 + 2 * dim))] * len(replicas)),
        _scatter(strategy, [np.zeros(())] * len(replicas)),
    )
    while parts := list(islice(chunks, len(replicas))):
        parts += [parts[0][:0]] * (len(replicas) - len(parts))
        totals = strategy.run(_accumulate, (totals, form, _scatter(strategy, parts)))
    sums, log_likelihood = (strategy.reduce("sum", total, axis=None).numpy() for total in totals)

    streams.check_range(sums)
    counts, first, second = np.split(sums, [1, 1 + dim], axis=1)
    if not counts.any():
        raise DataError("X gave no descriptors. A source of chunks must start anew at each pass.")
    return Expectation(form.centre.numpy(), counts, first, second, log_likelihood / counts.sum())


def maximise(mixture: Mixture, expectation: Expectation, variance_floor: float) -> Mixture:
    """Run the M step."""
    centre, counts, first, second, _ = expectation
    total = counts.sum()
    mean_square = second.sum(axis=0) / total
    overall = mean_square - (first.sum(axis=0) / total) ** 2
    overall[overall <= 100 * np.finfo(centre.dtype).eps * mean_square] = 0  # Only rounding.

    alive = counts > _LEAST_COUNT
    counts = np.maximum(counts, _LEAST_COUNT)
    shift = first / counts
    variances = np.maximum(second / counts - shift**2, _floor(overall, variance_floor))
    return Mixture(
        counts[:, 0] / counts.sum(),
        np.where(alive, centre + shift, mixture.means),
        np.where(alive, variances, mixture.variances),
    )


def _floor(overall: np.ndarray, fraction: float) -> np.ndarray:
    # A constant feature has no scale of its own. It borrows a wide one from the others, so that
    # it cannot swamp them if it moves later.
    varies = overall > 0
    return np.where(varies, fraction * overall, overall[varies].mean() if varies.any() else 1.0)


def draw_sample(
    chunks: Iterable[np.ndarray], components: int, random: np.random.RandomState
) -> np.ndarray:
    """Draw enough descriptors to start from, uniformly, in one pass and bounded memory."""
    size = max(_SAMPLE_PER_COMPONENT * components, _LEAST_SAMPLE)
    sample, seen = None, 0
    for chunk in chunks:
        if sample is None:
            sample = np.empty((size, chunk.shape[1]), chunk.dtype)
        position = seen + np.arange(len(chunk))
        slots = np.where(position < size, position, random.randint(position + 1, dtype=np.int64))
        sample[slots[slots < size]] = chunk[slots < size]
        seen += len(chunk)
    if sample is None or seen < components:
        raise DataError(too_few(seen, components))
    return sample[:seen]


def too_few(descriptors: int, components: int) -> str:
    return (
        f"{components} components need at least as many descriptors; got n_samples={descriptors}. "
        "Use fewer components or more data."
    )


def cluster(
    sample: np.ndarray,
    components: int,
    means: np.ndarray | None,
    variance_floor: float,
    random: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """Return means, by k-means unless given, and the variance (dim,) about the nearest of them."""
    centred = sample - sample[0].astype(np.float64)
    if means is None:
        with warnings.catch_warnings():
            # Repeated descriptors can leave clusters empty, which EM takes in its stride.
            warnings.simplefilter("ignore", ConvergenceWarning)
            kmeans = KMeans(components, max_iter=10, random_state=random).fit(centred)
        means, labels = kmeans.cluster_centers_ + sample[0], kmeans.labels_
    else:
        labels = pairwise_distances_argmin(centred, means - sample[0])
    within = np.mean((sample - means[labels]) ** 2, axis=0)
    return means, np.maximum(within, _floor(centred.var(axis=0), variance_floor))


def agree(mixture: Mixture) -> Mixture:
    """Give every worker the first replica's mixture: unseeded, each has drawn its own."""
    strategy = tf.distribute.get_strategy()

    def broadcast(array: np.ndarray) -> np.ndarray:
        parts = [array * (replica == 0) for replica in _local_replicas(strategy)]
        return strategy.reduce("sum", _scatter(strategy, parts), axis=None).numpy()

    return Mixture(*map(broadcast, mixture))


def _local_replicas(strategy: tf.distribute.Strategy) -> list[int]:
    """The numbers, among all workers' replicas, of those in this process."""
    numbers = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    return [int(number) for number in strategy.experimental_local_results(numbers)]


def _scatter(strategy: tf.distribute.Strategy, arrays: list[np.ndarray]) -> Any:
    """Hand one array to each replica in this process."""
    return strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(arrays[context.replica_id_in_sync_group % len(arrays)])
    )
