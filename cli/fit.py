"""`keras-cooc fit`."""

import os
from pathlib import Path
from typing import Any

import click

from . import parameters, summary
from .light import settings, storage
from .options import FitCommand, given
from .session import logger, notice_leftovers, session
from .text import command, visible

MODELS = Path("saved_models")


@click.command(cls=FitCommand)
@parameters.data
@parameters.reading
@click.option(
    "--out",
    metavar="MODEL",
    type=click.Path(path_type=Path),
    help=f"A new folder for the model.  [default: {MODELS}/NAME, then NAME-2, ...]",
)
@click.option(
    "--preset",
    type=click.Choice(list(settings.PRESETS)),
    help="A set of options: best is slower and more accurate, and the others follow the papers. "
    "Any option that you give overrides it.",
)
def fit(data: str, out: Path | None, preset: str | None, **options: Any) -> None:
    """Learn to tell the classes of DATA apart.

    DATA is a folder of class folders, a table of paths and labels, or one of cub, food100, fish,
    demo and tfds:NAME. If a run is stopped, the same command resumes it.
    """
    reading = {name: options.pop(name) for name in ("data_dir", "label_column", "class_depth")}
    options = given(preset, options)
    with session("Stopped. The same command resumes from here.") as terminal:
        import keras_cooc
        from keras_cooc.reports.page import REPORT_FILE

        out = out or _default_folder(data)
        notice_leftovers(out.parent)
        model = keras_cooc.fit(data, preset=preset, out=out, **reading, **options)
        if model.folder is None:
            logger.info("This worker is done. The chief writes the model.")
            return
        out = model.folder
        rows = _figures(model.record.figures, model.record.settings.method)
        rows.append(("Model", visible(out)))
        if (report := out / REPORT_FILE).exists():
            rows.append(("Report", visible(report)))
        rows.append(("Try next", command("predict", out, "PHOTO_OR_FOLDER")))
        if model.record.choices:
            terminal.echo(summary.choices(model.record.choices) + "\n")
        terminal.echo(summary.aligned(rows))


def _default_folder(data: str) -> Path:
    path = Path(os.path.abspath(data))  # noqa: PTH100 (a link keeps the name that the user gave it)
    name = storage.safe_name(path.stem if path.is_file() else path.name, "model")
    folders = storage.numbered(MODELS / name)
    return next(folder for folder in folders if not storage.occupied(folder))


def _figures(figures: dict[str, Any], method: str) -> list[summary.Row]:
    if "top1" not in figures:
        return [("Top-1", "not measured: no photo could be held out")]
    rows = summary.accuracy(figures, "held-out photo")
    if method != "linear":
        rows.append(("Linear head", f"{figures['linear_top1']:.1%} on the same backbone"))
    return rows + summary.doubt(figures) + summary.unreadable(figures)
