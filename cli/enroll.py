"""`keras-cooc enroll`."""

from pathlib import Path
from typing import Any

import click

from . import parameters, summary
from .session import notice_leftovers, session
from .text import command, count, visible


@click.command()
@parameters.model
@parameters.data
@parameters.reading
@click.option(
    "--out",
    metavar="MODEL",
    required=True,
    type=click.Path(path_type=Path),
    help="A new folder for the enlarged model.",
)
def enroll(model: Path, data: str, out: Path, **reading: Any) -> None:
    """Teach MODEL new classes, without training again.

    DATA is a folder of class folders, or anything else that `fit` takes; one photo a class will
    do. Photos of a class that MODEL has are added to it. Test photos are left out, and MODEL
    itself stays as it is.
    """
    with session() as terminal:
        import keras_cooc
        from keras_cooc.model.folder import require_vacant

        notice_leftovers(require_vacant(out).parent)
        before = keras_cooc.load(model)
        after = keras_cooc.enroll(before, data, **reading)
        folder = after.save(out)
        photos = count(len(after.learned - before.learned), "new photo")
        classes = count(len({*after.classes} - {*before.classes}), "new class")
        rows = [
            ("Enrolled", f"{photos} and {classes}, which makes {len(after.classes)} classes"),
            ("Model", visible(folder)),
            ("Try next", command("predict", folder, "PHOTO_OR_FOLDER")),
        ]
        terminal.echo(summary.aligned(rows))
