"""The cosine head: within-class covariance normalisation (WCCN), then the nearest class mean.

It whitens what varies within a class, and takes the cosine with each class's mean. It has a closed
form, makes fewer errors than logistic regression on tens of photos a class, and a new class needs
only its mean.
"""

import keras
import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn.metrics.pairwise import cosine_similarity

from keras_cooc.distribute.devices import Arrays
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import calibration
from keras_cooc.heads.calibration import HeldOut, scored
from keras_cooc.heads.readout import Readout, named_inputs
from keras_cooc.layers import CosineScores, Decision

# Whitening changes only this many leading directions; the rest vary too little to matter.
RANK = 512
# What is added to the variance of each direction, as a share of the total within classes.
SHRINKAGES = (0.0003, 0.001, 0.003, 0.01, 0.03)
# Scored where a class has no photo in a fold: no cosine is lower.
_ABSENT = -1.0


def fit(
    encoder: keras.Model,
    embeddings: Embeddings,
    classes: list[str],
    labels: np.ndarray,
    held_out: HeldOut,
    seed: int,
) -> Readout:
    """Fit the head on all rows; `held_out` chooses its shrinkage and calibrates it."""
    basis = _leading_directions(embeddings, seed)
    reduced = np.concatenate([chunk @ basis for _, chunk in embeddings.chunks()])

    held = np.zeros((len(SHRINKAGES), 0, len(classes)), np.float32)
    held_labels = scored(labels, held_out)
    choice = len(SHRINKAGES) // 2
    if held_out:
        trials = [_trial(reduced, labels, train, score) for train, score in held_out]
        held = np.concatenate(trials, axis=1)
        choice = int(np.argmin([calibration.temperature(each, held_labels)[1] for each in held]))

    _, shares, axes = _within_classes(reduced, labels, len(classes))
    sums = sum(
        _class_sums(chunk, labels[rows], len(classes)) for rows, chunk in embeddings.chunks()
    )
    counts = np.bincount(labels).astype(np.float32)
    statistics = {
        "centre": (sums / counts[:, None]).mean(0),
        "axes": basis @ axes,
        "gains": _gains(shares, SHRINKAGES[choice]),
        "sums": np.asarray(sums),
        "counts": counts,
        "usual_count": np.median(counts),
        "noise": _noise(held[choice], held_labels, float(np.median(counts))),
    }
    scorer = _scorer(statistics)
    some = scorer({"embedding": embeddings.read(slice(256))}).numpy()
    decision = calibration.calibrate(held[choice] * _lengths(statistics), held_labels, some)
    # Another head may take this one's place until `enroll`, which then needs its calibration.
    threshold = np.nan if decision.threshold is None else decision.threshold
    statistics["decision"] = np.array([decision.scale, threshold, *decision.typical])
    return Readout(classes, encoder, scorer, decision, statistics)


def enroll(
    readout: Readout, embeddings: np.ndarray, names: list[str], keep: bool = True
) -> Readout:
    """Add photos to the classes that they name, new or not. Without `keep`, drop all others."""
    old = readout.statistics
    classes = sorted({*names, *(readout.classes if keep else [])})
    index = {name: at for at, name in enumerate(classes)}
    labels = np.array([index[name] for name in names])
    sums = _class_sums(embeddings, labels, len(classes))
    counts = np.bincount(labels, minlength=len(classes)).astype(np.float32)
    if keep:
        rows = [index[name] for name in readout.classes]
        sums[rows] += old["sums"]
        counts[rows] += old["counts"]

    scale, threshold, *typical = old["decision"].tolist()
    before = Decision(scale, typical, None if np.isnan(threshold) else threshold)
    decision = calibration.extend(before, readout.classes, classes)
    calibrated = np.array([scale, threshold, *decision.typical])
    statistics = {**old, "sums": sums, "counts": counts, "decision": calibrated}
    return Readout(classes, readout.encoder, _scorer(statistics), decision, statistics)


def _scorer(statistics: Arrays) -> keras.Model:
    size, rank = statistics["axes"].shape
    layer = CosineScores(len(statistics["counts"]), rank)
    inputs = named_inputs({"embedding": (size,)})
    scores = layer(inputs["embedding"])
    for name in ("centre", "axes", "gains"):
        getattr(layer, name).assign(statistics[name])
    means = statistics["sums"] / statistics["counts"][:, None]
    directions = keras.ops.transpose(layer.whiten(keras.ops.array(means)))
    layer.directions.assign(directions * _lengths(statistics))
    return keras.Model(inputs, scores, name="scorer")


def _lengths(statistics: Arrays) -> np.ndarray:
    """Return the length of each class's direction: 1 for a class of the usual size.

    The mean of few photos is partly noise, which lowers its cosine with every photo. Unless that
    is undone, a small class loses its photos to the large ones.
    """
    noise = statistics["noise"]
    return np.sqrt((1 + noise / statistics["counts"]) / (1 + noise / statistics["usual_count"]))


def _noise(held: np.ndarray, labels: np.ndarray, count: float) -> np.ndarray:
    """Return r, the whitened variance within classes over that between them.

    A held-out photo's cosine with the mean of `count` others is ((1 + r)(1 + r / count))^-½.
    """
    cosine = np.clip(held[np.arange(len(labels)), labels].mean(), 0.3, 1) if len(labels) else 1.0
    return np.array(np.roots([1 / count, 1 + 1 / count, 1 - cosine**-2]).max(), np.float32)


def _leading_directions(embeddings: Embeddings, seed: int) -> np.ndarray:
    """Return an orthonormal basis (size, rank) of the leading subspace, by a randomised sketch."""
    if embeddings.size <= RANK:
        return np.eye(embeddings.size, dtype=np.float32)
    random = np.random.default_rng(seed)
    rank = min(RANK, embeddings.count)
    basis = None
    for _ in range(2):
        sketch = np.zeros((embeddings.size, rank), np.float32)
        for _, chunk in embeddings.chunks():
            mix = (
                random.standard_normal((len(chunk), rank), np.float32)
                if basis is None
                else chunk @ basis
            )
            sketch += chunk.T @ mix
        basis = scipy.linalg.qr(sketch, mode="economic", overwrite_a=True)[0]
    return np.asarray(basis)


def _trial(
    rows: np.ndarray, labels: np.ndarray, train: np.ndarray, score: np.ndarray
) -> np.ndarray:
    """Return the scores (shrinkages, scored rows, classes) of heads fitted on `train`."""
    present, known = np.unique(labels[train], return_inverse=True)
    means, shares, axes = _within_classes(rows[train], known, len(present))
    centre = means.mean(0)
    photos, means = (rows[score] - centre) @ axes, (means - centre) @ axes
    scores = np.full((len(SHRINKAGES), len(score), labels.max() + 1), _ABSENT, np.float32)
    for each, shrinkage in zip(scores, SHRINKAGES, strict=True):
        gains = _gains(shares, shrinkage)
        each[:, present] = cosine_similarity(photos * gains, means * gains)
    return scores


def _within_classes(
    rows: np.ndarray, labels: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the class means, and the shares of the variance about them along its own axes."""
    means = _class_sums(rows, labels, classes) / np.bincount(labels)[:, None].astype(np.float32)
    residuals = rows - means[labels]
    variances, axes = scipy.linalg.eigh(residuals.T @ residuals, driver="evd")  # in float32
    # With one photo a class nothing varies, and rounding must not be taken for variation.
    return means, variances.clip(0) / (variances.sum() + 1e-6), axes


def _gains(shares: np.ndarray, shrinkage: float) -> np.ndarray:
    return (1 + shares / shrinkage) ** -0.5


def _class_sums(rows: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    ones, columns = np.ones(len(labels), np.float32), np.arange(len(labels))
    return scipy.sparse.csr_array((ones, (labels, columns)), (classes, len(labels))) @ rows
