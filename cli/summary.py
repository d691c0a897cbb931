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
    if figures["cross_validated"]:
        sample = f"{count(figures['images'], 'photo')}, by cross-validation"
    return [
        ("Top-1", f"{headline} on {sample} (95% interval {low:.1%} to {high:.1%})"),
        ("Mean per class", f"{figures['mean_per_class']:.1%}"),
    ]


def doubt(figures: dict[str, Any]) -> list[Row]:
    """Return a row on how many photos pass without "not sure", and how often those are right."""
    if figures["unflagged_top1"] is None:
        return [("Not sure", "every photo")]
    flagged, right = figures["doubtful"], figures["unflagged_top1"]
    rest = f"the other {1 - flagged:.1%} pass, and {right:.1%} of those are right"
    return [("Not sure", f"{flagged:.1%} of the photos; {rest}")]


def unreadable(figures: dict[str, Any]) -> list[Row]:
    """Return a row that counts the skipped photos, if there were any."""
    skipped = figures.get("unreadable")
    return [("Unreadable", f"{count(skipped, 'photo')}, skipped")] if skipped else []


def choices(parts: list[dict[str, Any]]) -> str:
    """Say which parts a fit uses and what each is worth, and name those that it left out."""
    used = [(f"  {part['name']}", part["finding"]) for part in parts if part["used"]]
    unused = "; ".join(part["name"] for part in parts if not part["used"])
    lines = ["Chosen by cross-validation on the training photos:", aligned(used)]
    return "\n".join([*lines, f"Tried and left out: {unused}"] if unused else lines)


def aligned(rows: list[Row]) -> str:
    """Lay out names and values in two columns."""
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows)
