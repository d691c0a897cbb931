"""Where downloaded and generated photos are kept."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from keras_cooc.errors import DataError
from keras_cooc.storage import cache_folder, staged


def cached_photos(name: str, write: Callable[[Path], object]) -> Path:
    """Return a folder in the cache, which `write(folder)` makes whole the first time.

    A second process waits for the first. Whatever `write` leaves beside the folder is removed.
    """
    target = cache_folder() / "datasets" / name
    if target.exists():
        return target
    try:
        with FileLock(f"{target}.lock"):
            if not target.exists():
                with staged(target) as draft:
                    write(draft)
    except OSError as error:
        raise DataError(f"Cannot write {target}: {error.strerror or error}.") from error
    return target
