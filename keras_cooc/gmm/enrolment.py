"""Enrol images into classes, new or known, by MAP or ISV.

The equations for an offset are linear in the images' deviations, and the earlier images satisfy
theirs at the present offset. So the *change* in the offset solves the same equations, with zero
deviations for the earlier images and, for the new ones, deviations from the present class means.
Of the earlier images that needs only the counts: summed by class for MAP, one by one for ISV.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keras_cooc.errors import DataError
from keras_cooc.gmm import sessions, streams
from keras_cooc.gmm.grouping import add_by_class, groups, labelled, take
from keras_cooc.gmm.mixture import Statistics

_enrolled_offsets = streams.traced(sessions.enrolled_offsets)


class Enrolment(NamedTuple):
    """Whitened `offsets` (classes, components, dim) and what lies behind them.

    `counts` is (rows, components), and `labels` gives the class number of each row.
    """

    offsets: np.ndarray
    counts: np.ndarray
    labels: np.ndarray


def extend(
    earlier: Enrolment,
    batches: Iterable[Statistics],
    labels: np.ndarray,
    relevance: float,
    subspace: sessions.Subspace | None,
) -> Enrolment:
    """Enrol more images, adding to `earlier.offsets` in place. A new class starts at zero."""
    offsets = earlier.offsets
    sums = np.zeros_like(offsets)
    counts, projections = [earlier.counts], []
    for batch_counts, deviations, batch_labels in labelled(batches, labels):
        if len(earlier.labels):
            deviations = deviations - batch_counts[..., None] * offsets[batch_labels]
        add_by_class(sums, batch_labels, deviations)
        counts.append(batch_counts)
        if subspace is not None:
            projections.append(sessions.project(subspace, deviations))
    every = Enrolment(
        offsets, np.concatenate(counts), np.concatenate([earlier.labels, labels], dtype=np.int32)
    )
    if subspace is None:
        return _adapt(every, sums, relevance)

    padded = np.pad(np.concatenate(projections), [(len(earlier.labels), 0), (0, 0)])
    r = np.array(relevance, offsets.dtype)
    size = streams.batch_size(*offsets.shape[1:])
    for classes, members in groups(every.labels, np.unique(labels), size):
        group_sums = sums[classes].swapaxes(0, 1)
        change, converged = _enrolled_offsets(
            subspace, r, take(every.counts, members), group_sums, take(padded, members)
        )
        if not converged:
            raise DataError("Enrolment did not converge. Fit on float64 descriptors.")
        offsets[classes] += change.numpy().swapaxes(0, 1)
    return every


def _adapt(every: Enrolment, sums: np.ndarray, relevance: float) -> Enrolment:
    """Relevance MAP: with no sessions, (Z) alone gives the offsets."""
    offsets = every.offsets
    totals = np.zeros(offsets.shape[:2], offsets.dtype)
    add_by_class(totals, every.labels, every.counts)
    sums /= relevance + totals[..., None]
    offsets += sums
    return Enrolment(offsets, totals, np.arange(len(totals), dtype=np.int32))
