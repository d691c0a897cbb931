"""`keras-cooc evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import parameters, summary
from .session import session
from .text import visible

if TYPE_CHECKING:
    from keras_cooc import Evaluation

_RANKS = (2, 3, 5, 10, 20)


@click.command()
@parameters.model
@parameters.data
@parameters.reading
@click.option("--json", "as_json", is_flag=True, help="Print the figures as one JSON object.")
@click.option(
    "--report",
    metavar="FILE.html",
    type=parameters.OUTPUT_FILE,
    help="Also write a report, as one self-contained page.",
)
def evaluate(model: Path, data: str, as_json: bool, report: Path | None, **reading: Any) -> None:
    """Score MODEL on the labelled photos of DATA.

    DATA is anything that `fit` takes. Its test photos are scored, or else its validation photos,
    or else all. A photo that the model has learned counts with the answer that it got in
    cross-validation. Classes are matched by name.
    """
    with session() as terminal:
        import keras_cooc

        result = keras_cooc.evaluate(model, data, report=report, **reading)
        if as_json:
            terminal.echo(json.dumps(result.figures()))
        else:
            rows = _overall(result) + ([("Report", visible(report))] if report else [])
            terminal.echo(f"{_per_class(result)}\n\n{summary.aligned(rows)}")


def _per_class(result: "Evaluation") -> str:
    """List the classes from best to worst, so that the worst stay on the screen."""
    classes = sorted(result.per_class.items(), key=lambda item: -item[1][0] / item[1][1])
    lines = [
        f"{right / total:8.1%}  {total:6}  {visible(name)}" for name, (right, total) in classes
    ]
    return "\n".join([click.style("Accuracy  Photos  Class", bold=True), *lines])


def _overall(result: "Evaluation") -> list[summary.Row]:
    figures = result.figures()
    ranks = [n for n in _RANKS if n < len(result.classes)]
    return [
        *summary.accuracy(figures),
        *((f"Top-{n}", f"{result.rank_accuracy(n):.1%}") for n in ranks),
        *summary.doubt(figures),
        *summary.unreadable(figures),
    ]
