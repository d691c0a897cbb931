"""`keras-cooc predict`."""

import csv
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from . import parameters
from .session import Unreadable, session
from .text import cell, visible

if TYPE_CHECKING:
    from keras_cooc import Prediction

_DOUBTS = {"unknown": "may be none of these", "ambiguous": "could be another class"}


@click.command()
@parameters.model
@parameters.paths
@parameters.top
@click.option(
    "--format",
    "layout",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
    help="How to print the answers.",
)
def predict(model: Path, paths: tuple[Path, ...], top: int, layout: str) -> None:
    """Name the likeliest classes of each photo.

    PATH is a photo, or a folder searched at any depth. A photo that cannot be read gets a row with
    the reason, and makes the exit status 1.
    """
    with session() as terminal:
        import keras_cooc

        photos = list(keras_cooc.data.find_photos(paths))
        classifier = keras_cooc.load(model)
        unreadable = 0

        def answers() -> Iterator["Prediction"]:
            nonlocal unreadable
            for answer in classifier.stream(photos, top):
                unreadable += answer.error is not None
                yield answer

        lines = {
            "table": _table(answers(), classifier.classes),
            "csv": _csv(answers(), min(top, len(classifier.classes))),
            "json": _json(answers(), len(photos)),
        }
        for line in lines[layout]:
            terminal.echo(line)
        if unreadable:
            raise Unreadable(unreadable, len(photos))


def _table(answers: Iterable["Prediction"], classes: list[str]) -> Iterator[str]:
    from rich.cells import cell_len  # some scripts take two columns a character

    width = max(cell_len(visible(name)) for name in [*classes, "unreadable"])

    def row(probability: str, label: str, photo: str = "") -> str:
        return f"{probability:>11}  {label}{' ' * (width - cell_len(label))}  {photo}".rstrip()

    for number, answer in enumerate(answers):
        if not number:  # no sooner, so that the spinner turns until there is something to show
            yield click.style(row("Probability", "Class", "Photo"), bold=True)
        if answer.error:
            yield click.style(row("", "unreadable", visible(answer.error)), fg="red")
            continue
        best, *others = (
            (f"{probability:.1%}", visible(label))
            for label, probability in zip(answer.labels, answer.probabilities, strict=True)
        )
        doubt = f"  {_DOUBTS.get(answer.reason or '', '')} (not sure)" * answer.doubtful
        yield row(*best, visible(answer.path) + (doubt and click.style(doubt, fg="yellow")))
        yield from (click.style(row(*other), dim=True) for other in others)


def _csv(answers: Iterable["Prediction"], top: int) -> Iterator[str]:
    def row(*cells: str) -> str:
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(map(cell, cells))
        return line.getvalue()

    ranked = [f"{name}_{rank + 1}" for rank in range(top) for name in ("label", "probability")]
    yield row("path", *ranked, "doubtful", "error", "reason")
    for answer in answers:
        pairs = zip(answer.labels, map("{:.6f}".format, answer.probabilities), strict=True)
        ranked = list(itertools.chain(*pairs)) or [""] * 2 * top
        yield row(
            str(answer.path),
            *ranked,
            str(answer.doubtful).lower(),
            answer.error or "",
            answer.reason or "",
        )


def _json(answers: Iterable["Prediction"], photos: int) -> Iterator[str]:
    yield "["
    for number, answer in enumerate(answers, 1):
        yield json.dumps(asdict(answer)) + ("," if number < photos else "")
    yield "]"
