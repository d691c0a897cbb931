"""The arguments and options that several commands take."""

from collections.abc import Callable
from pathlib import Path

import click

from .light import settings

OUTPUT_FOLDER = click.Path(file_okay=False, writable=True, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

model = click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
data = click.argument("data")
paths = click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    # A photo that may not be read gets a row of its own, like any other unreadable one.
    type=click.Path(exists=True, readable=False, path_type=Path),
)
_READING = [
    click.option(
        "--data-dir",
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="An unpacked copy of a named data set, or the folder of a table's photos.",
    ),
    click.option(
        "--label-column",
        metavar="NAME",
        multiple=True,
        help="The table's column of labels, if that is not clear. Give several to join them.",
    ),
    click.option(
        "--class-depth",
        metavar="N",
        type=click.IntRange(min=1),
        help="How many folders down the classes are, if the tree can be read in two ways.",
    ),
]
top = click.option(
    "--top",
    metavar="K",
    type=click.IntRange(min=1),
    default=settings.TOP,
    show_default=True,
    help="How many classes to name for each photo.",
)


def reading(command: Callable) -> Callable:
    """Add the options that say how to read DATA."""
    for option in reversed(_READING):
        command = option(command)
    return command
