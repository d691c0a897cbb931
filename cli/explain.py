"""`keras-cooc explain`."""

from pathlib import Path

import click

from . import parameters
from .session import Unreadable, logger, session
from .text import visible


@click.command()
@parameters.model
@parameters.paths
@click.option(
    "--out",
    metavar="DIR",
    required=True,
    type=parameters.OUTPUT_FOLDER,
    help="The folder to write a picture for each photo in.",
)
@click.option("--label", metavar="CLASS", help="The class to explain.  [default: the likeliest]")
@click.option(
    "--pairs",
    metavar="N",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    help="How many co-occurring pairs of parts to draw.",
)
def explain(model: Path, paths: tuple[Path, ...], out: Path, label: str | None, pairs: int) -> None:
    """Draw what in each photo speaks for its class.

    A photo that cannot be read is named and left out, and makes the exit status 1.
    """
    with session() as terminal:
        import keras_cooc

        photos = list(keras_cooc.data.find_photos(paths))
        explanations = keras_cooc.explain(model, photos, out=out, label=label, pairs=pairs)
        for each in explanations:
            if each.error:
                logger.warning("%s Skipped.", each.error)
            else:
                terminal.echo(visible(f"{each.picture}: {each.label} in {each.path}"))
        if unreadable := sum(each.error is not None for each in explanations):
            raise Unreadable(unreadable, len(photos))
