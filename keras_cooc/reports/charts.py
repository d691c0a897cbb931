"""The report's charts as numbers. The template turns them into SVG."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from keras_cooc.evaluation.metrics import Evaluation

MOST_RANKS = 10


@dataclass(frozen=True)
class Axis:
    """A title, and evenly spaced ticks that span the values."""

    title: str
    ticks: list[float]
    style: str = "{:g}"

    def share(self, value: float) -> float:
        """Return how far along the axis a value lies, from 0 to 1."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


@dataclass(frozen=True)
class Dot:
    """A point, with the words shown under the mouse."""

    x: float
    y: float
    text: str
    radius: float = 3.0


@dataclass(frozen=True)
class Chart:
    """Named lines of dots. With `diagonal`, they are to be compared with y = x."""

    x: Axis
    y: Axis
    lines: dict[str, list[Dot]] = field(default_factory=dict)
    diagonal: bool = False


def rank_curve(evaluation: Evaluation) -> Chart:
    """How often the true class is among the first n."""
    ranks = range(1, min(len(evaluation.classes), MOST_RANKS) + 1)
    shares = {n: evaluation.rank_accuracy(n) for n in ranks}
    dots = [Dot(n, share, f"Among the first {n}: {share:.1%}") for n, share in shares.items()]
    y = Axis("True class among them", _ticks(min(evaluation.top1, 0.95), 1, 0.01), "{:.0%}")
    return Chart(Axis("Answers allowed", _ticks(1, max(ranks[-1], 2), 1, 10)), y, {"": dots})


def calibration(evaluation: Evaluation) -> Chart:
    """Accuracy against stated probability; a dot's area grows with its photos."""
    dots = [
        Dot(
            said,
            right,
            f"{photos:,} at about {said:.0%}: {right:.0%} right",
            2 + 7 * math.sqrt(photos / evaluation.images),
        )
        for photos, said, right in evaluation.reliability
    ]
    ticks = _ticks(0, 1, 0.01)
    x, y = Axis("Stated probability", ticks, "{:.0%}"), Axis("Share right", ticks, "{:.0%}")
    return Chart(x, y, {"": dots}, diagonal=True)


def training_curves(history: list[dict[str, Any]]) -> list[Chart]:
    """Accuracy and losses by epoch, each stage going on from where the one before it ended."""
    if not history:
        return []
    epochs = list(itertools.accumulate(int(row["epoch"] > 0) for row in history))
    x = Axis("Epoch", _ticks(0, max(epochs[-1], 1), 1, 8))
    charts = []
    for key, title, style, finest in (
        ("val_accuracy", "Validation accuracy", "{:.0%}", 0.01),
        ("val_loss", "Validation loss", "{:.2f}", 0.01),
        ("loss", "Training loss", "{:.2f}", 0.01),
    ):
        lines: dict[str, list[Dot]] = {}
        for epoch, row in zip(epochs, history, strict=True):
            if key in row:
                text = f"Epoch {row['epoch']} of stage {row['stage']}: {style.format(row[key])}"
                dot = Dot(epoch, row[key], text, 6 if row.get("kept") else 2.5)
                lines.setdefault(f"Stage {row['stage']}", []).append(dot)
        if values := [dot.y for dots in lines.values() for dot in dots]:
            y = Axis(title, _ticks(min(values), max(values), finest), style)
            charts.append(Chart(x, y, lines))
    return charts


def _ticks(low: float, high: float, finest: float, steps: int = 5) -> list[float]:
    """Return at least two round numbers, about `steps` steps apart, that span `low` to `high`."""
    rough = max((high - low) / steps, finest)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= rough * (1 - 1e-9))
    last = max(math.ceil(high / step - 1e-9), 1)
    first = min(math.floor(low / step + 1e-9), last - 1)
    return [n * step for n in range(first, last + 1)]
