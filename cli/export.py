"""`keras-cooc export`."""

from pathlib import Path

import click

from . import parameters
from .session import notice_leftovers, session
from .text import visible


@click.command()
@parameters.model
@click.option(
    "--out",
    metavar="DIR",
    required=True,
    type=parameters.OUTPUT_FOLDER,
    help="The folder that TF Serving watches. The first export is DIR/1, the next DIR/2.",
)
@parameters.top
def export(model: Path, out: Path, top: int) -> None:
    """Write MODEL for TF Serving, and say how to serve it."""
    with session() as terminal:
        import keras_cooc

        notice_leftovers(out)
        exported = keras_cooc.export(model, out, top=top)
        terminal.echo(f"Exported to {visible(exported.folder)}\n")
        terminal.echo("\n".join(map(visible, exported.instructions.split("\n"))))
