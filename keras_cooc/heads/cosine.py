"""The cosine head: within-class covariance normalisation (WCCN), then the nearest class mean.

It whitens what varies within a class, and takes the cosine with each class's mean. It has a closed
form, makes fewer errors than logistic regression on tens of photos a class, and a new class needs
only its mean.
"""

import keras
import numpy as np

from keras_cooc.distribute.devices import Arrays
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import calibration, wccn
from keras_cooc.heads.calibration import HeldOut, scored
from keras_cooc.heads.readout import Readout, named_inputs
from keras_cooc.layers import CosineScores, Decision


def fit(
    encoder: keras.Model,
    embeddings: Embeddings,
    classes: list[str],
    labels: np.ndarray,
    held_out: HeldOut,
    seed: int,
) -> Readout:
    """Fit the head on all rows; `held_out` chooses its shrinkage and calibrates it."""
    statistics, held, _ = wccn.fit(embeddings, labels, held_out, seed)
    held_labels = scored(labels, held_out)
    statistics |= small_class_statistics(statistics["counts"], held, held_labels)
    scorer = _scorer(statistics)
    some = scorer({"embedding": embeddings.read(slice(256))}).numpy()
    decision = calibration.calibrate(held * lengths(statistics), held_labels, some)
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
    sums, counts = joined(old, readout.classes if keep else [], embeddings, names, classes)

    scale, threshold, *typical = old["decision"].tolist()
    before = Decision(scale, typical, None if np.isnan(threshold) else threshold)
    decision = calibration.extend(before, readout.classes, classes)
    calibrated = np.array([scale, threshold, *decision.typical])
    statistics = {**old, "sums": sums, "counts": counts, "decision": calibrated}
    return Readout(classes, readout.encoder, _scorer(statistics), decision, statistics)


def joined(
    statistics: Arrays, old: list[str], embeddings: np.ndarray, names: list[str], new: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums and counts of the `new` classes, from the `old` ones' and the named rows."""
    labels = indices(names, new)
    sums = wccn.class_sums(embeddings, labels, len(new))
    counts = np.bincount(labels, minlength=len(new)).astype(np.float32)
    if old:
        sums[indices(old, new)] += statistics["sums"]
        counts[indices(old, new)] += statistics["counts"]
    return sums, counts


def indices(names: list[str], classes: list[str]) -> np.ndarray:
    """Return each name's place among `classes`."""
    index = {name: at for at, name in enumerate(classes)}
    return np.array([index[name] for name in names], int)


def assign(layer: CosineScores, statistics: Arrays) -> None:
    """Give a built layer its whitening, and the unit direction of each class's mean."""
    for name in ("centre", "axes", "gains"):
        getattr(layer, name).assign(statistics[name])
    means = statistics["sums"] / statistics["counts"][:, None]
    layer.directions.assign(keras.ops.transpose(layer.whiten(keras.ops.array(means))))


def small_class_statistics(counts: np.ndarray, held: np.ndarray, labels: np.ndarray) -> Arrays:
    """Return what `lengths` needs beside the counts, from held-out cosines.

    `noise` is r, the whitened variance within classes over that between them. A held-out photo's
    cosine with the mean of n others is ((1 + r)(1 + r / n))^-½.
    """
    usual = np.median(counts)
    cosine = np.clip(held[np.arange(len(labels)), labels].mean(), 0.3, 1) if len(labels) else 1.0
    noise = np.roots([1 / float(usual), 1 + 1 / float(usual), 1 - cosine**-2]).max()
    return {"usual_count": usual, "noise": np.array(noise, np.float32)}


def lengths(statistics: Arrays) -> np.ndarray:
    """Return the length of each class's direction: 1 for a class of the usual size.

    The mean of few photos is partly noise, which lowers its cosine with every photo. Unless that
    is undone, a small class loses its photos to the large ones.
    """
    noise = statistics["noise"]
    return np.sqrt((1 + noise / statistics["counts"]) / (1 + noise / statistics["usual_count"]))


def _scorer(statistics: Arrays) -> keras.Model:
    size, rank = statistics["axes"].shape
    layer = CosineScores(len(statistics["counts"]), rank)
    inputs = named_inputs({"embedding": (size,)})
    scores = layer(inputs["embedding"])
    assign(layer, statistics)
    layer.directions.assign(layer.directions * lengths(statistics))
    return keras.Model(inputs, scores, name="scorer")
