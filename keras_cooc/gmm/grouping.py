"""Bring a stream of images' statistics together by class."""

from collections.abc import Iterable, Iterator

import numpy as np

from keras_cooc.gmm.mixture import Statistics

# Images solved together, unless one class has more. Each takes rank² numbers.
_GROUP_IMAGES = 1024


def labelled(
    batches: Iterable[Statistics], labels: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each batch's counts, deviations and labels."""
    for counts, deviations in batches:
        yield np.asarray(counts), np.asarray(deviations), labels[: len(counts)]
        labels = labels[len(counts) :]


def add_by_class(sums: np.ndarray, labels: np.ndarray, values: np.ndarray) -> None:
    # Many times faster than np.add.at on rows this long.
    for label, value in zip(labels, values, strict=True):
        sums[label] += value


def groups(
    labels: np.ndarray, classes: np.ndarray, most: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield classes of like size, and their images' numbers (classes, images), padded with −1."""
    sizes = np.bincount(labels)
    order, starts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
    waiting = classes[np.argsort(-sizes[classes], kind="stable")]
    while len(waiting):
        slots = np.arange(sizes[waiting[0]])
        group, waiting = np.split(waiting, [np.clip(_GROUP_IMAGES // len(slots), 1, most)])
        members = order.take(starts[group, None] + slots, mode="clip")
        yield group, np.where(slots < sizes[group, None], members, -1)


def take(rows: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Gather the rows of a group's members, with zeros for its padding."""
    return rows[members] * (members >= 0)[..., None]
