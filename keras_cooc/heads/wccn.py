"""Within-class covariance normalisation (WCCN; Hatch et al., 2006), and cosines after it.

Only the leading directions of the embeddings are whitened; the rest vary too little to matter. So
the cost is in proportion to the photos, and the folds of a cross-validation start from one basis.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from keras_cooc.distribute.devices import Arrays
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import calibration
from keras_cooc.heads.calibration import HeldOut

RANK = 512
# What is added to the variance of each direction, as a share of the total within classes.
SHRINKAGES = (0.0003, 0.001, 0.003, 0.01, 0.03)
# The most photos of a class among which the nearest is sought.
EXEMPLARS = 64
# Up to this many photos, their Gram matrix gives the leading directions sooner than a sketch.
_GRAM_ROWS = 1500
# What a step away from the middle shrinkage must gain, in log loss summed over the photos.
_STEP_COST = 0.5


class Fitted(NamedTuple):
    """A whitening and the classes in it, with its scores of held-out photos.

    Attributes:
        statistics: `centre`, `axes` and `gains` whiten. `sums` and `counts` are the classes'.
        means: Each held-out photo's cosine with each class's mean.
        nearest: Its cosine with each class's nearest photo, if that was asked for. `statistics`
            then has `exemplars`, those photos along the axes, and their `exemplar_labels`.
    """

    statistics: Arrays
    means: np.ndarray
    nearest: np.ndarray | None


def fit(
    embeddings: Embeddings, labels: np.ndarray, held_out: HeldOut, seed: int, nearest: bool = False
) -> Fitted:
    """Fit on all rows, with the shrinkage that does best on `held_out`."""
    classes = labels.max() + 1
    basis = _leading_directions(embeddings, seed)
    reduced = np.concatenate([chunk @ basis for _, chunk in embeddings.chunks()])
    sums, *fold_sums = _sums(
        embeddings, labels, [np.arange(len(labels)), *(x for x, _ in held_out)]
    )
    wholes = _inner_products(embeddings, labels, held_out, fold_sums)
    views = _without_held_rows(embeddings, reduced, held_out)
    folds = [
        _Fold.of(view, labels, *rows, whole)
        for view, rows, whole in zip(views, held_out, wholes, strict=True)
    ]

    def join(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.zeros((0, classes), np.float32), *parts])

    held = [join([fold.mean_cosines(each) for fold in folds]) for each in SHRINKAGES]
    choice = _best(held, calibration.scored(labels, held_out))
    shrinkage = SHRINKAGES[choice]

    shares, axes = _within_classes(reduced, labels, classes)
    counts = np.bincount(labels).astype(np.float32)
    statistics = {
        "centre": (sums / counts[:, None]).mean(0),
        "axes": basis @ axes,
        "gains": _gains(shares, shrinkage),
        "sums": sums,
        "counts": counts,
    }
    if not nearest:
        return Fitted(statistics, held[choice], None)
    kept = exemplar_rows(labels)
    statistics["exemplars"] = (reduced[kept] @ axes).astype(np.float16)
    statistics["exemplar_labels"] = labels[kept]
    return Fitted(statistics, held[choice], join([x.nearest_cosines(shrinkage) for x in folds]))


def class_sums(rows: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Return the sum (classes, size) of each class's rows."""
    ones, columns = np.ones(len(labels), np.float32), np.arange(len(labels))
    return scipy.sparse.csr_array((ones, (labels, columns)), (classes, len(labels))) @ rows


def exemplar_rows(labels: np.ndarray, most: int = EXEMPLARS) -> np.ndarray:
    """Return up to `most` evenly spaced rows of each class, in the order of the classes."""
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    spaced = (np.linspace(0, len(x) - 1, min(len(x), most)).astype(int) for x in members)
    return np.concatenate([rows[some] for rows, some in zip(members, spaced, strict=True)])


def exemplar_terms(
    deviations: np.ndarray, means: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what turns a photo's cosine with a class's mean into that with one of its exemplars.

    An exemplar is its class's mean plus its deviation from that along the axes, all whitened.

    Args:
        deviations: (exemplars, rank).
        means: Each one's class's mean along the axes, (exemplars, rank).
        lengths: The whole length of that mean, (exemplars,).

    Returns:
        A factor for the cosine, and a vector whose product with the unit photo is to be added.
    """
    squares = lengths**2 + np.einsum("er,er->e", deviations, deviations + 2 * means)
    own = np.sqrt(squares.clip(1e-12))
    return lengths / own, deviations / own[:, None]


class _Products(NamedTuple):
    """Of a fold's centred photos and class means: those of each with each, and with itself."""

    between: np.ndarray
    photos: np.ndarray
    means: np.ndarray


@dataclass(frozen=True)
class _Fold:
    """What every shrinkage shares of one fold. Vectors are centred, and along the fold's axes.

    Attributes:
        shares: Of the variance within classes, for each axis.
        photos, means, exemplars: Those that are scored, the classes', and the training photos'.
        exemplar_labels: In ascending order.
        outside: What the directions outside the axes add to the inner products.
    """

    shares: np.ndarray
    photos: np.ndarray
    means: np.ndarray
    exemplars: np.ndarray
    exemplar_labels: np.ndarray
    outside: _Products

    @classmethod
    def of(
        cls,
        reduced: np.ndarray,
        labels: np.ndarray,
        train: np.ndarray,
        score: np.ndarray,
        whole: _Products,
    ) -> "_Fold":
        classes = labels.max() + 1
        shares, axes = _within_classes(reduced[train], labels[train], classes)
        means, centre = _centred_means(
            class_sums(reduced[train], labels[train], classes), labels[train]
        )
        kept = train[exemplar_rows(labels[train])]
        photos, exemplars = ((reduced[rows] - centre) @ axes for rows in (score, kept))
        means = means @ axes
        outside = _Products(
            whole.between - photos @ means.T,
            (whole.photos - _squares(photos)).clip(1e-12),
            (whole.means - _squares(means)).clip(1e-12),
        )
        return cls(shares, photos, means, exemplars, labels[kept], outside)

    def mean_cosines(self, shrinkage: float) -> np.ndarray:
        gains = _gains(self.shares, shrinkage)
        photos, means = self.photos * gains, self.means * gains
        squares = np.outer(
            _squares(photos) + self.outside.photos, _squares(means) + self.outside.means
        )
        cosines = (photos @ means.T + self.outside.between) / np.sqrt(squares)
        # A class with no photo in this fold must neither win nor move the mean of the scores.
        present = np.isin(range(len(means)), self.exemplar_labels)
        return np.where(present, cosines, cosines[:, present].mean(1, keepdims=True))

    def nearest_cosines(self, shrinkage: float) -> np.ndarray:
        gains, labels = _gains(self.shares, shrinkage), self.exemplar_labels
        photos, means = self.photos * gains, self.means * gains
        photos /= np.sqrt(_squares(photos) + self.outside.photos)[:, None]
        lengths = np.sqrt(_squares(means) + self.outside.means)
        deviations = self.exemplars * gains - means[labels]
        ratios, deviations = exemplar_terms(deviations, means[labels], lengths[labels])
        cosines = self.mean_cosines(shrinkage)
        of_photos = cosines[:, labels] * ratios + photos @ deviations.T
        present, starts = np.unique(labels, return_index=True)
        cosines[:, present] = np.maximum.reduceat(of_photos, starts, axis=1)
        return cosines


def _best(held: list[np.ndarray], labels: np.ndarray) -> int:
    """Return the best shrinkage's index; the fewer the photos, the nearer it is to the middle."""
    middle = len(held) // 2
    if not len(labels):
        return middle
    losses = [len(labels) * calibration.temperature(scores, labels)[1] for scores in held]
    return int(np.argmin(losses + _STEP_COST * np.square(np.arange(len(held)) - middle)))


def _leading_directions(embeddings: Embeddings, seed: int) -> np.ndarray:
    """Return an orthonormal basis (size, rank) of the leading subspace."""
    if embeddings.size <= RANK:
        return np.eye(embeddings.size, dtype=np.float32)
    if embeddings.count <= _GRAM_ROWS:
        rows = embeddings.read()
        rows -= rows.mean(0)
        return _leading_span(rows.T)
    random = np.random.default_rng(seed)
    mean = sum(chunk.sum(0) for _, chunk in embeddings.chunks()) / embeddings.count
    basis = None
    for _ in range(2):  # a randomised sketch, and one step of power iteration
        sketch = np.zeros((embeddings.size, RANK), np.float32)
        for _, chunk in embeddings.chunks():
            chunk -= mean
            mix = (
                random.standard_normal((len(chunk), RANK), "f") if basis is None else chunk @ basis
            )
            sketch += chunk.T @ mix
        basis = np.linalg.qr(sketch)[0]
    return np.asarray(basis)


def _without_held_rows(
    embeddings: Embeddings, reduced: np.ndarray, held_out: HeldOut
) -> Iterator[np.ndarray]:
    """Yield all rows in a basis that is made of each fold's training rows alone.

    A basis holds more of the rows that made it than of any new one. In the shared basis, held-out
    photos would score higher than new photos do, and calibration would make the model too modest.
    """
    if min(embeddings.size, embeddings.count) <= RANK:  # then the basis leaves nothing out
        yield from [reduced] * len(held_out)
        return
    mix = reduced - reduced.mean(0)
    mix /= _squares(mix.T).clip(1e-12)
    for train, _ in held_out:
        own = np.zeros_like(mix)
        own[train] = mix[train] - mix[train].mean(0)
        span = sum(chunk.T @ own[rows] for rows, chunk in embeddings.chunks())
        values, vectors = np.linalg.eigh(np.transpose(span) @ span)
        kept = values > 1e-4 * values[-1]  # few training rows span fewer directions
        orthonormal = vectors[:, kept] / np.sqrt(values[kept])
        yield np.concatenate([chunk @ span for _, chunk in embeddings.chunks()]) @ orthonormal


def _leading_span(columns: np.ndarray) -> np.ndarray:
    # NumPy's solvers throughout: SciPy's have threads of their own, which contend with NumPy's.
    values, vectors = np.linalg.eigh(columns.T @ columns)
    # Weaker directions are rounding; but a layer needs one axis, if only of zeros.
    count = np.clip(np.sum(values > 1e-5 * values[-1] + 1e-10), 1, RANK)
    return columns @ (vectors[:, -count:] / np.sqrt(values[-count:].clip(1e-10)))


def _within_classes(
    rows: np.ndarray, labels: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares of the variance about the class means along its own axes, and those."""
    counts = np.bincount(labels, minlength=classes).clip(1).astype(np.float32)
    residuals = rows - (class_sums(rows, labels, classes) / counts[:, None])[labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    # With one photo a class nothing varies, and rounding must not be taken for variation.
    return variances.clip(0) / (variances.sum() + 1e-6), axes


def _sums(embeddings: Embeddings, labels: np.ndarray, subsets: list[np.ndarray]) -> np.ndarray:
    """Return the class sums of each subset of the rows, (subsets, classes, size), in one pass."""
    classes = labels.max() + 1
    targets = np.concatenate([at * classes + labels[rows] for at, rows in enumerate(subsets)])
    entries = np.ones(len(targets), np.float32), (targets, np.concatenate(subsets))
    members = scipy.sparse.csc_array(entries, (len(subsets) * classes, len(labels)))
    sums = sum(members[:, rows] @ chunk for rows, chunk in embeddings.chunks())
    return np.reshape(sums, (len(subsets), classes, -1))


def _centred_means(sums: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the class means less their centre, and that. A class may have no photo."""
    counts = np.bincount(labels, minlength=len(sums)).astype(np.float32)
    means = sums / counts.clip(1)[:, None]
    centre = means[counts > 0].mean(0)
    return means - centre, centre


def _inner_products(
    embeddings: Embeddings, labels: np.ndarray, held_out: HeldOut, sums: list[np.ndarray]
) -> list[_Products]:
    """Return each fold's products in the whole space, in one pass. Rows to score must ascend."""
    folds = [_centred_means(x, labels[train]) for x, (train, _) in zip(sums, held_out, strict=True)]
    parts: list[list[np.ndarray]] = [[] for _ in folds]
    for rows, chunk in embeddings.chunks():
        for part, (means, centre), (_, score) in zip(parts, folds, held_out, strict=True):
            photos = chunk[score[(score >= rows.start) & (score < rows.stop)] - rows.start] - centre
            part.append(np.column_stack([photos @ means.T, _squares(photos)]))
    tables = map(np.concatenate, parts)
    return [
        _Products(table[:, :-1], table[:, -1], _squares(means))
        for table, (means, _) in zip(tables, folds, strict=True)
    ]


def _gains(shares: np.ndarray, shrinkage: float) -> np.ndarray:
    return (1 + shares / shrinkage) ** -0.5


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
