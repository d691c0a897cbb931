"""From what the user typed to a listing."""

import os
from pathlib import Path

from keras_cooc.data.cub import load_cub
from keras_cooc.data.demo import load_demo
from keras_cooc.data.folder import load_folder
from keras_cooc.data.listing import Listing
from keras_cooc.errors import DataError


def load(
    data: str | os.PathLike[str], data_dir: str | os.PathLike[str] | None = None, seed: int = 0
) -> Listing:
    """List a data set's labelled photos."""
    if data == "cub":
        return load_cub(None if data_dir is None else Path(data_dir))
    if data == "demo":
        return load_demo()
    if not Path(data).is_dir():
        raise DataError(f"{data} does not exist.")
    return load_folder(Path(data))
