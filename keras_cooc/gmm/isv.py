"""Train the session subspace over a stream of statistics."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np
import tensorflow as tf

from keras_cooc.gmm import sessions, streams
from keras_cooc.gmm.grouping import add_by_class, groups, labelled, take
from keras_cooc.gmm.mixture import Statistics
from keras_cooc.gmm.sessions import Subspace
from keras_cooc.system.progress import progress

_image_accumulators = streams.traced(sessions.image_accumulators)
_class_accumulator = streams.traced(sessions.class_accumulator)
_updated_loadings = streams.traced(sessions.updated_loadings)


@dataclass(frozen=True)
class Spool:
    """Statistics whose first-order part lies in a file, to be read back at every iteration."""

    file: IO[bytes]
    counts: np.ndarray
    dim: int

    def __iter__(self) -> Iterator[Statistics]:
        size = streams.batch_size(self.counts.shape[1], self.dim)
        for start in range(0, len(self.counts), size):
            counts = self.counts[start : start + size]
            offset, shape = start * counts[0].nbytes * self.dim, (*counts.shape, self.dim)
            # A map for each batch, so that only that batch's pages are resident.
            yield Statistics(counts, np.memmap(self.file, counts.dtype, "r", offset, shape))


@contextmanager
def spooled(batches: Iterable[Statistics]) -> Iterator[Spool]:
    """Write statistics to a temporary file, which is quicker to read than they are to compute."""
    with tempfile.TemporaryFile() as file:
        counts = []
        for batch in batches:
            counts.append(np.asarray(batch.counts))
            file.write(np.asarray(batch.deviations).data)
        file.flush()
        yield Spool(file, np.concatenate(counts), batch.deviations.shape[-1])


def train(
    subspace: Subspace, spool: Spool, labels: np.ndarray, relevance: float, iterations: int
) -> Subspace:
    """Improve the subspace by the customary approximate EM: δ = 0, (X), (Z), then the M step."""
    counts = spool.counts
    sums = np.zeros((labels.max() + 1, counts.shape[1], spool.dim), counts.dtype)
    for _, deviations, batch_labels in labelled(spool, labels):
        add_by_class(sums, batch_labels, deviations)
    grouped = [
        (members, take(counts, members), tf.constant(sums[classes].swapaxes(0, 1)))
        for classes, members in groups(
            labels, np.arange(len(sums)), streams.batch_size(*sums.shape[1:])
        )
    ]
    del sums
    r = tf.constant(relevance, counts.dtype)

    with progress("Learning the session subspace", iterations) as advance:
        for _ in range(iterations):
            batches = iter(spool)
            part, second_moments, cross = _image_accumulators(subspace, next(batches))
            parts = [part]
            for batch in batches:
                part, batch_moments, batch_cross = _image_accumulators(subspace, batch)
                parts.append(part)
                second_moments += batch_moments
                cross += batch_cross
            factors = np.concatenate(parts)
            for members, group_counts, group_sums in grouped:
                cross -= _class_accumulator(
                    subspace, r, group_counts, group_sums, take(factors, members)
                )
            loadings = _updated_loadings(second_moments, cross, counts.sum(axis=0))
            subspace = Subspace.from_loadings(loadings)
            advance(1)
    streams.check_range(subspace.grams)
    return subspace
