"""Choosing the softmax's temperature and the thresholds of doubt, on held-out photos."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from keras_cooc.distribute.devices import Arrays
from keras_cooc.layers import Decision

# The share of held-out photos to flag for fitting their best class badly.
MISFIT_SHARE = 0.07
# With fewer held-out photos, even the lowest threshold would flag more than a tenth.
_FEWEST_PHOTOS = 9
# A class's typical score leans on the mean of all classes with the weight of this many photos.
_PRIOR_PHOTOS = 3
# It is lowered by up to this share while few photos vouch for it: small classes fit less well.
_LENIENCE = 0.4
# The final heads have up to a quarter more photos than those that were scored, so less noise.
_SHARPER = 1.25**0.5
# No answer passes whose chance of being wrong is more than this times the promised one.
_WORST_RISK = 10
# What a departure from the usual must gain, in log loss summed over the photos.
MARGIN = 2.0


# Pairs of rows to train on and rows to score.
HeldOut = list[tuple[np.ndarray, np.ndarray]]


def scored(labels: np.ndarray, held_out: HeldOut) -> np.ndarray:
    """Return the labels of all rows to score, in their order."""
    return np.concatenate([labels[:0], *(labels[score] for _, score in held_out)])


def softened_targets(labels: np.ndarray, classes: int) -> np.ndarray:
    """Return one-hot rows, softened by half an error in all, as in Platt scaling.

    A few photos that happen to be all right do not prove certainty.
    """
    softening = 0.5 / (len(labels) + 1)
    targets = np.full((len(labels), classes), softening / (classes - 1), np.float32)
    targets[np.arange(len(labels)), labels] = 1 - softening
    return targets


def temperature(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the scale that best turns held-out `scores` into probabilities, and its log loss."""
    spread = scores.std(axis=1).mean() + 1e-12
    targets = softened_targets(labels, scores.shape[1])

    def loss(log_scale: float) -> float:
        logs = log_softmax(scores * float(np.exp(log_scale) / spread), 1)
        return -(targets * logs).sum(dtype=np.float64) / len(labels)

    best = minimize_scalar(loss, bounds=(-4, 5), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(best.x) / spread), float(best.fun)


def class_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the log loss summed over the photos, with every class counting the same."""
    if not len(labels):
        return 0.0
    losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return float(np.average(losses, weights=1 / np.bincount(labels)[labels]) * len(losses))


def calibrate(
    held: np.ndarray, labels: np.ndarray, class_scores: np.ndarray, target: float
) -> Decision:
    """Return the decision layer for a scorer.

    Args:
        held: Scores (photos, classes) of photos that the scorer had not learned from.
        labels: Their classes.
        class_scores: Scores of some training photos. With one photo a class nothing can be held
            out; these then set a cautious scale, and no photo is ever flagged.
        target: The share of the unflagged answers that are to be right.
    """
    classes = class_scores.shape[1]
    if not len(held):
        lead = (class_scores.max(1) - class_scores.mean(1)).mean() + 1e-12
        return Decision(float(2 * np.log(classes + 1) / lead), [1.0] * classes, None)

    best, winners = held.max(1) - held.mean(1) + 1e-12, held.argmax(1)
    wins = np.bincount(winners, minlength=classes)
    typical = np.bincount(winners, best, classes) + _PRIOR_PHOTOS * best.mean()
    typical *= (1 - _LENIENCE / np.sqrt(1 + wins)) / (wins + _PRIOR_PHOTOS)
    scale = temperature(held, labels)[0]
    unflagging = Decision(_SHARPER * scale, typical.tolist(), None)
    if len(held) < _FEWEST_PHOTOS:
        return unflagging

    confidence = unflagging.confidence(held.astype(np.float32)).numpy()
    # Weibull's positions give the share of new photos below the threshold, not that of these.
    threshold = float(np.quantile(confidence, MISFIT_SHARE, method="weibull"))
    fitting = confidence >= threshold
    chances, said = (softmax(x * scale * held[fitting], axis=1).max(1) for x in (1, _SHARPER))
    # An answer counts half by whether it is right, and half by its chance, which is less noisy.
    least = least_probability(said, ((winners == labels)[fitting] + chances) / 2, target)
    return Decision(_SHARPER * scale, typical.tolist(), threshold, least)


def least_probability(probabilities: np.ndarray, right: np.ndarray, target: float) -> float:
    """Return the lowest probability from which the mean of `right` reaches `target`."""
    order = np.argsort(-probabilities)
    expected = np.cumsum(right[order]) / np.arange(1, len(order) + 1)
    passing = np.flatnonzero(expected >= target)
    if not len(passing):
        return float(max(target, probabilities.max()))
    # The most probable of those that must not pass; and if all may, nothing speaks for a limit.
    limit = np.append(probabilities[order], 0)[passing[-1] + 1]
    return float(max(limit, 1 - _WORST_RISK * (1 - target)))


def extend(decision: Decision, old: list[str], new: list[str]) -> Decision:
    """Return `decision` for another list of classes.

    A class that it has not met gets the lower quartile of the typical scores, since a class
    learned from few photos fits its members less well.
    """
    known = dict(zip(old, decision.typical, strict=True))
    usual = float(np.quantile(decision.typical, 0.25))
    typical = [known.get(name, usual) for name in new]
    return Decision(decision.scale, typical, decision.threshold, decision.least_probability)


def to_arrays(decision: Decision) -> Arrays:
    """Return a decision as statistics."""
    threshold = np.nan if decision.threshold is None else decision.threshold
    return {
        "decision": np.array([decision.scale, threshold, *decision.typical]),
        "least_probability": np.array([decision.least_probability]),
    }


def from_arrays(statistics: Arrays) -> Decision:
    """Undo `to_arrays`."""
    scale, threshold, *typical = statistics["decision"].tolist()
    (least,) = statistics.get("least_probability", [0])  # which format 1 lacks
    return Decision(scale, typical, None if np.isnan(threshold) else threshold, float(least))
