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
    with session() as terminal:
        import numpy as np

        import keras_cooc
        from keras_cooc.errors import PhotoError
        from keras_cooc.storage import staged

        photos = list(keras_cooc.data.find_photos(paths))
        out.parent.mkdir(parents=True, exist_ok=True)
        notice_leftovers(out.parent)
        classifier = keras_cooc.load(model)
        size = classifier.head.encoder.output["embedding"].shape[1]
        names: list[str] = []
        embeddings = np.empty((len(photos), size), np.float32)
        for photo, result in zip(photos, classifier.run(photos, ["embedding"]), strict=True):
            if isinstance(result, PhotoError):
                logger.warning("%s Skipped.", result)
            else:
                embeddings[len(names)] = result["embedding"]
                names.append(str(photo))
        if names:
            with staged(out) as draft, draft.open("wb") as file:
                np.savez(file, paths=np.array(names), embeddings=embeddings[: len(names)])
            terminal.echo(f"Wrote {count(len(names), 'vector')} of size {size} to {visible(out)}")
        if len(names) < len(photos):
            raise Unreadable(len(photos) - len(names), len(photos))
