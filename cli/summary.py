"""The figures that `fit` and `evaluate` end with."""

from typing import Any

import click

from .text import count

Row = tuple[str, str]


def accuracy(figures: dict[str, Any], photos: str = "photo") -> list[Row]:
    """Return the headline, with its uncertainty and the mean over classes beside it."""
    low, high = figures["top1_interval"]
    headline = click.style(f"{figures['top1']:.1%}", bold=True)
    sample = count(figures["images"], photos)
    return [
        ("Top-1", f"{headline} on {sample} (95% interval {low:.1%} to {high:.1%})"),
        ("Mean per class", f"{figures['mean_per_class']:.1%}"),
    ]


def unreadable(figures: dict[str, Any]) -> list[Row]:
    """Return a row that counts the skipped photos, if there were any."""
    skipped = figures.get("unreadable")
    return [("Unreadable", f"{count(skipped, 'photo')}, skipped")] if skipped else []


def aligned(rows: list[Row]) -> str:
    """Lay out names and values in two columns."""
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows)
