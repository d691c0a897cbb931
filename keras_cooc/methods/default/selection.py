"""Choosing among the candidates by their scores of held-out photos, and saying what was found."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_cooc.distribute.devices import Arrays
from keras_cooc.features.embeddings import Embeddings
from keras_cooc.heads import calibration, cosine, stacking, wccn
from keras_cooc.heads.calibration import MARGIN, HeldOut
from keras_cooc.methods.default.candidates import Kind
from keras_cooc.methods.job import Choice, choice
from keras_cooc.system.progress import progress

# A head with less of the score than this is not worth its size and its time.
LEAST_SHARE = 0.04

_NEAREST = "each class's nearest photo"
_NO_GAIN = "no clear gain"

# A descriptor, and whether it is compared with a class's nearest photo in place of its mean.
Head = tuple[str, bool]


class Selection(NamedTuple):
    """What was chosen.

    Attributes:
        descriptors, shared: The arguments of `combined.scorer`.
        held: The logits of the held-out photos.
        choices: What each candidate was worth.
    """

    descriptors: dict[str, Arrays]
    shared: Arrays
    held: np.ndarray
    choices: list[Choice]


@dataclass(frozen=True)
class _Trial:
    """Some heads, weighed together."""

    heads: list[Head]
    corrected: bool
    stack: stacking.Stack[Head]
    logits: np.ndarray

    def share(self, name: str | None = None, nearest: bool | None = None) -> float:
        weights = self.stack.weights
        some = (
            x for (n, kind), x in weights.items() if name in (n, None) and nearest in (kind, None)
        )
        return sum(some) / sum(weights.values())


class _Judge:
    """Holds every head's scores of the held-out photos, and weighs any set of them."""

    def __init__(
        self, kinds: dict[str, Kind], fitted: dict[str, wccn.Fitted], labels: np.ndarray
    ) -> None:
        self.kinds, self.fitted, self.labels = kinds, fitted, labels
        counts = next(iter(fitted.values())).statistics["counts"]
        self.log_counts = np.log(counts / np.median(counts))

    def heads(self, names: list[str]) -> list[Head]:
        with_nearest = [name for name in names if self.kinds[name].nearest]
        return [(name, False) for name in names] + [(name, True) for name in with_nearest]

    def weigh(self, heads: list[Head], corrected: bool) -> _Trial:
        scores = {}
        for name, nearest in heads:
            statistics, of_means, of_nearest = self.fitted[name]
            held = of_nearest if nearest and of_nearest is not None else of_means
            scores[name, nearest] = held * cosine.lengths(statistics) if corrected else held
        usual = {
            (name, nearest): 0 if nearest else self.kinds[name].usual for name, nearest in heads
        }
        stack = stacking.fit(scores, usual, self.labels, self.log_counts)
        return _Trial(heads, corrected, stack, stack.logits(scores, self.log_counts))

    def accuracy(self, trial: _Trial) -> float:
        return float(np.mean(trial.logits.argmax(1) == self.labels))

    def gain(self, trial: _Trial, other: _Trial) -> str:
        return f"{100 * (self.accuracy(trial) - self.accuracy(other)):+.1f} points"


def select(
    kinds: dict[str, Kind],
    tables: dict[str, Embeddings],
    labels: np.ndarray,
    held_out: HeldOut,
    seed: int,
) -> Selection:
    """Fit a head on each descriptor's table, and choose those that do best together."""
    held_labels, fitted = calibration.scored(labels, held_out), {}
    with progress("Weighing the descriptors", len(kinds)) as advance:
        for name, kind in kinds.items():
            fitted[name] = each = wccn.fit(tables[name], labels, held_out, seed, kind.nearest)
            counts = each.statistics["counts"]
            each.statistics.update(cosine.small_class_statistics(counts, each.means, held_labels))
            advance(1)
    judge = _Judge(kinds, fitted, held_labels)

    # Small classes are the hardest to measure, so their correction stays unless it clearly harms.
    uneven = bool(judge.log_counts.any())
    heads = judge.heads([name for name, kind in kinds.items() if not kind.rival])
    best = judge.weigh(heads, corrected=uneven)
    if uneven:
        plain = judge.weigh(heads, corrected=False)
        losses = [calibration.class_loss(each.logits, held_labels) for each in (plain, best)]
        best = plain if losses[0] < losses[1] - MARGIN else best
    means = [head for head in heads if not head[1]]
    best = _better(judge.weigh(means, best.corrected), best)
    for name, kind in kinds.items():
        if kind.rival:
            swapped = [(name if x == kind.rival else x, nearest) for x, nearest in best.heads]
            best = _better(best, judge.weigh(swapped, best.corrected))
    best = judge.weigh(_worth_keeping(best, kinds), best.corrected)

    descriptors = {}
    for name in sorted({name for name, _ in best.heads}):
        own = descriptors[name] = dict(fitted[name].statistics)
        own["weights"] = np.array(
            [best.stack.weights.get((name, x), 0) for x in (False, True)], "f"
        )
        if (name, True) not in best.heads:
            descriptors[name] = {key: x for key, x in own.items() if "exemplar" not in key}
    shared = {
        "biases": best.stack.frequency * judge.log_counts,
        "corrected": np.full(len(judge.log_counts), best.corrected),
    }
    return Selection(descriptors, shared, best.logits, _findings(judge, best))


def _better(usual: _Trial, other: _Trial) -> _Trial:
    return other if other.stack.loss < usual.stack.loss - MARGIN else usual


def _worth_keeping(trial: _Trial, kinds: dict[str, Kind]) -> list[Head]:
    """Return the heads with a share to speak of, and always one that `explain` can draw."""
    drawable = [head for head in trial.heads if kinds[head[0]].pairs]
    drawn = max(drawable, key=lambda head: trial.share(*head))
    return [head for head in trial.heads if trial.share(*head) >= LEAST_SHARE or head == drawn]


def _findings(judge: _Judge, best: _Trial) -> list[Choice]:
    measured = len(judge.labels) > 0

    def worth(rest: list[Head], corrected: bool = best.corrected) -> str:
        if not (measured and rest):
            return ""
        return f"; {judge.gain(best, judge.weigh(rest, corrected))}"

    def alone(name: str) -> str:
        right = judge.fitted[name].means.argmax(1) == judge.labels
        return f"{right.mean():.1%} right alone" if measured else "too few photos to measure it"

    choices = []
    for name in sorted(judge.kinds, key=best.share, reverse=True):
        kind = judge.kinds[name]
        if kind.rival:
            continue
        variant = next(
            (x for x, k in judge.kinds.items() if k.rival == name and best.share(x)), name
        )
        if share := best.share(variant):
            rest = [head for head in best.heads if head[0] != variant]
            choices.append(
                choice(kind.title, True, f"{share:.0%} of the score{worth(rest)}; {alone(variant)}")
            )
        else:
            choices.append(choice(kind.title, False, alone(name)))

    for name, kind in judge.kinds.items():
        if kind.rival and best.share(name):
            plain = [(kind.rival if x == name else x, nearest) for x, nearest in best.heads]
            choices.append(
                choice(kind.title, True, f"in {judge.kinds[kind.rival].title}{worth(plain)}")
            )
        elif kind.rival:
            choices.append(choice(kind.title, False, _NO_GAIN))
    if share := best.share(nearest=True):
        means = sorted({(name, False) for name, _ in best.heads})
        choices.append(choice(_NEAREST, True, f"{share:.0%} of the score{worth(means)}"))
    else:
        choices.append(choice(_NEAREST, False, _NO_GAIN))
    if judge.log_counts.any():
        finding = (
            f"lets them compete{worth(best.heads, False)}" if best.corrected else "it did harm"
        )
        choices.append(choice("the correction for small classes", best.corrected, finding))
    return choices
