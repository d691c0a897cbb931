"""How well a classifier did on labelled photos."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from keras_cooc.data import Example
from keras_cooc.layers.scores import reason_for

CALIBRATION_BINS = 10


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A classifier's answers for labelled photos, and the figures that follow from them.

    Attributes:
        classes: The classifier's class names.
        examples: The photos that were scored.
        probabilities: (photos, classes).
        doubtful: Whether each photo was flagged.
        unreadable: For each photo that could not be read, a sentence that names it.
        notes: Sentences on other photos left out, and on duplicates.
        unknown: Whether each photo was flagged as fitting no class, and not just as ambiguous.
        left_out: How many readable photos are not among `examples`.
        learned: How many photos the model had learned, or copies of them.
        cross_validated: Whether the photos are the training photos, each scored when held out.

    Example:
        >>> result = keras_cooc.evaluate(model, "birds")
        >>> result.probabilities.shape, result.rank_accuracy(3)
        ((9, 3), 1.0)
    """

    classes: list[str]
    examples: list[Example]
    probabilities: np.ndarray
    doubtful: np.ndarray
    unreadable: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unknown: np.ndarray | None = None
    left_out: int = 0
    learned: int = 0
    cross_validated: bool = False

    def __repr__(self) -> str:
        return f"<Evaluation: top-1 {self.top1:.1%} on {self.images} photos>"

    @cached_property
    def labels(self) -> np.ndarray:
        """Each photo's true class, as an index into `classes`."""
        index = {name: at for at, name in enumerate(self.classes)}
        return np.array([index[example.label] for example in self.examples])

    @cached_property
    def ranks(self) -> np.ndarray:
        """The place of each photo's true class, from 1, in the order that `predict` gives."""
        order = np.argsort(-self.probabilities, axis=1, kind="stable")
        return (order == self.labels[:, None]).argmax(1) + 1

    @cached_property
    def predicted(self) -> np.ndarray:
        """Each photo's likeliest class, as an index into `classes`."""
        return self.probabilities.argmax(1)

    def rank_accuracy(self, n: int) -> float:
        """Return the share of photos whose true class is among the `n` likeliest."""
        return float((self.ranks <= n).mean())

    @property
    def images(self) -> int:
        """How many photos were scored."""
        return len(self.examples)

    @property
    def top1(self) -> float:
        """The share of photos whose likeliest class is right."""
        return self.rank_accuracy(1)

    @property
    def top5(self) -> float:
        """The share of photos whose true class is among the five likeliest."""
        return self.rank_accuracy(5)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for `top1`."""
        from scipy.stats import binomtest  # `predict` should not wait for SciPy

        right = int((self.ranks == 1).sum())
        low, high = binomtest(right, self.images).proportion_ci(method="wilson")
        return float(low), float(high)

    @cached_property
    def per_class(self) -> dict[str, tuple[int, int]]:
        """For each class that has photos here: how many were right, and how many there are."""
        totals = np.bincount(self.labels, minlength=len(self.classes))
        right = np.bincount(self.labels[self.ranks == 1], minlength=len(self.classes))
        return {self.classes[at]: (int(right[at]), int(totals[at])) for at in totals.nonzero()[0]}

    @property
    def mean_per_class(self) -> float:
        """The accuracy when every class counts the same, whatever its size."""
        return float(np.mean([right / total for right, total in self.per_class.values()]))

    @cached_property
    def confusions(self) -> Counter[tuple[str, str]]:
        """How many photos of one class were taken for another, by (true, predicted) name."""
        return Counter(
            (self.classes[true], self.classes[said])
            for true, said in zip(self.labels, self.predicted, strict=True)
            if true != said
        )

    def most_confused(self, count: int) -> list[tuple[str, str]]:
        """Return the pairs of classes with most mistakes either way, the more mistaken first."""
        both_ways: dict[tuple[str, str], int] = {}
        for (true, said), mistakes in self.confusions.most_common():
            if (said, true) not in both_ways:
                both_ways[true, said] = mistakes + self.confusions[said, true]
        return [pair for pair, _ in Counter(both_ways).most_common(count)]

    @cached_property
    def reliability(self) -> list[tuple[int, float, float]]:
        """For each equal-width bin of top probability in use: photos, their mean, and accuracy."""
        confidence = self.probabilities.max(1)
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        return [
            (int(rows.sum()), float(confidence[rows].mean()), float((self.ranks[rows] == 1).mean()))
            for rows in (bins == each for each in np.unique(bins))
        ]

    @property
    def calibration_error(self) -> float:
        """The expected calibration error."""
        return sum(n * abs(said - right) for n, said, right in self.reliability) / self.images

    @property
    def reasons(self) -> list[str | None]:
        """Why each photo was flagged: "unknown" or "ambiguous"; None if it was not."""
        unknown = self.doubtful if self.unknown is None else self.unknown
        return list(map(reason_for, self.doubtful, unknown))

    @property
    def unflagged_top1(self) -> float | None:
        """`top1` among the photos that were not flagged, if there are any."""
        right = self.ranks[~self.doubtful] == 1
        return float(right.mean()) if len(right) else None

    def figures(self) -> dict[str, Any]:
        """Return the figures as plain values, ready for JSON."""
        return {
            "images": self.images,
            "top1": self.top1,
            "top5": self.top5,
            "top1_interval": list(self.interval),
            "mean_per_class": self.mean_per_class,
            "calibration_error": self.calibration_error,
            "doubtful": float(self.doubtful.mean()),
            "unknown": self.reasons.count("unknown") / self.images,
            "unflagged_top1": self.unflagged_top1,
            "cross_validated": self.cross_validated,
            "unreadable": len(self.unreadable),
            "left_out": self.left_out,
            "learned": self.learned,
            "notes": list(self.notes),
            "rank_n": [self.rank_accuracy(n + 1) for n in range(min(len(self.classes), 20))],
            "per_class": {name: right / total for name, (right, total) in self.per_class.items()},
        }
