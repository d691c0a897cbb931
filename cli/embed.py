"""`keras-cooc embed`."""

from pathlib import Path

import click

from . import parameters
from .session import Unreadable, logger, notice_leftovers, session
from .text import count, visible


@click.command()
@parameters.model
@parameters.paths
@click.option(
    "--out",
    metavar="FILE.npz",
    required=True,
    type=parameters.OUTPUT_FILE,
    help="The file to write.",
)
def embed(model: Path, paths: tuple[Path, ...], out: Path) -> None:
    """Write each photo's feature vector, for other tools.

    The file holds the arrays `paths` and `embeddings`, a row for each photo. A photo that cannot
    be read is named and left out, and makes the exit status 1.
    """
    if out.suffix.lower() != ".npz":  # `--out *.jpg` must not replace a photo
        raise click.UsageError(f"--out must end in .npz; got {visible(out)}.")
    out = out.expanduser()
    with session() as terminal:
        import numpy as np

        import keras_cooc
        from keras_cooc.system.storage import staged

        photos = list(keras_cooc.data.find_photos(paths))
        out.parent.mkdir(parents=True, exist_ok=True)
        notice_leftovers(out.parent)
        unreadable = set()

        def skip(photo: object, error: Exception) -> None:
            logger.warning("%s Skipped.", error)
            unreadable.add(photo)

        embeddings = keras_cooc.load(model).embed(photos, on_error=skip)
        vectors, size = embeddings.shape
        if vectors:
            names = [str(photo) for photo in photos if photo not in unreadable]
            with staged(out) as draft, draft.open("wb") as file:
                np.savez(file, paths=np.array(names), embeddings=embeddings)
            terminal.echo(f"Wrote {count(vectors, 'vector')} of size {size} to {visible(out)}")
        if unreadable:
            raise Unreadable(len(photos) - vectors, len(photos))
