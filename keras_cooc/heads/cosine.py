"""The cosine head: within-class covariance normalisation (WCCN), then the nearest class mean.

It whitens what varies within a class, and takes the cosine with each class's mean. It has a closed
form, makes fewer errors than logistic regression on tens of photos a class, and a new class needs
only its mean.
"""

from collections.abc import Sequence

import keras
import numpy as np

from keras_cooc.distribute.devices import Arrays
from keras_cooc.errors import DataError
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import calibration, wccn
from keras_cooc.heads.calibration import HeldOut, scored
from keras_cooc.heads.readout import Readout, named_inputs
from keras_cooc.layers import CosineScores
from keras_cooc.settings import Settings

# Of the photos to enrol, the rows that the model has learned under another name, with that name.
Former = Sequence[tuple[int, str]]


def fit(
    encoder: keras.Model,
    embeddings: Embeddings,
    classes: list[str],
    labels: np.ndarray,
    held_out: HeldOut,
    settings: Settings,
) -> tuple[Readout, np.ndarray]:
    """Fit the head on all rows. `held_out` tunes and calibrates it; its scores come back too."""
    statistics, held, _ = wccn.fit(embeddings, labels, held_out, settings.seed)
    held_labels = scored(labels, held_out)
    statistics |= small_class_statistics(statistics["counts"], held, held_labels)
    corrected = not _harms(lengths(statistics), held, held_labels)
    statistics["corrected"] = np.full(len(classes), corrected)
    scorer = _scorer(statistics)
    some = scorer({"embedding": embeddings.read(slice(256))}).numpy()
    held = held * lengths(statistics) if corrected else held
    decision = calibration.calibrate(held, held_labels, some, settings.target_accuracy)
    # Another head may take this one's place until `enroll`, which then needs its calibration.
    statistics |= calibration.to_arrays(decision)
    return Readout(classes, encoder, scorer, decision, statistics), held


def enroll(
    readout: Readout,
    embeddings: np.ndarray,
    names: list[str],
    former: Former = (),
    keep: bool = True,
) -> Readout:
    """Add photos to the classes that they name, new or not. Without `keep`, drop all others."""
    old, decision = readout.statistics, readout.decision
    if not has_scorer(readout):
        decision = calibration.from_arrays(old)
    classes, sums, counts = joined(old, readout.classes if keep else [], embeddings, names, former)
    decision = calibration.extend(decision, readout.classes, classes)
    statistics = {**old, "sums": sums, "counts": counts}
    statistics["corrected"] = np.ones(len(classes), bool)
    if keep and "corrected" in old:  # which format 1 lacks: it corrected every class
        plain = np.array(readout.classes, object)[~old["corrected"]]
        statistics["corrected"] = ~np.isin(np.array(classes, object), plain)
    if keep:
        statistics |= recentred(statistics, len(readout.classes))
    return Readout(classes, readout.encoder, _scorer(statistics), decision, statistics)


def recentred(statistics: Arrays, before: int) -> Arrays:
    """Return the centre, and of how many classes it is the mean, once there are more than `before`.

    Seen from the centre of a few classes, many others look alike. But while the centre stays, so
    do all earlier scores; so it moves only when the classes have grown by half.
    """
    counts, centred_on = statistics["counts"], statistics.get("centred_on", np.array([before]))
    if len(counts) < 1.5 * centred_on[0]:
        return {"centred_on": centred_on}
    centre = (statistics["sums"] / counts[:, None]).mean(0)
    return {"centre": centre, "centred_on": np.array([len(counts)])}


def has_scorer(readout: Readout) -> bool:
    """Whether this head scores, and not a dense or SVM head in its place."""
    return any(isinstance(layer, CosineScores) for layer in readout.scorer.layers)


def joined(
    statistics: Arrays, old: list[str], embeddings: np.ndarray, names: list[str], former: Former
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the classes that have photos once the rows are added, and their sums and counts."""
    classes = sorted({*old, *names})
    labels = indices(names, classes)
    sums = wccn.class_sums(embeddings, labels, len(classes))
    counts = np.bincount(labels, minlength=len(classes)).astype(np.float32)
    if old:
        sums[indices(old, classes)] += statistics["sums"]
        counts[indices(old, classes)] += statistics["counts"]
    for row, name in former:
        sums[classes.index(name)] -= embeddings[row]
        counts[classes.index(name)] -= 1
    kept = np.flatnonzero(counts)
    if len(kept) < 2:
        raise DataError("That would leave the model with only one class.")
    return [classes[at] for at in kept], sums[kept], counts[kept]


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


def _harms(lengths: np.ndarray, held: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the correction for small classes clearly does harm on held-out photos."""
    if not (len(labels) and np.ptp(lengths)):
        return False
    plain, corrected = (
        calibration.class_loss(calibration.temperature(scores, labels)[0] * scores, labels)
        for scores in (held, held * lengths)
    )
    return plain < corrected - calibration.MARGIN


def _scorer(statistics: Arrays) -> keras.Model:
    size, rank = statistics["axes"].shape
    layer = CosineScores(len(statistics["counts"]), rank)
    inputs = named_inputs({"embedding": (size,)})
    scores = layer(inputs["embedding"])
    assign(layer, statistics)
    layer.directions.assign(
        layer.directions * np.where(statistics["corrected"], lengths(statistics), 1)
    )
    return keras.Model(inputs, scores, name="scorer")
