"""Where downloaded and generated photos are kept."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from keras_cooc.errors import DataError
from keras_cooc.system.storage import cache_folder, staged, writing


def cached_photos(name: str, write: Callable[[Path], object]) -> Path:
    """Return a folder in the cache, which `write(folder)` makes whole the first time.

    A second process waits for the first. Whatever `write` leaves beside the folder is removed.
    """
    home = cache_folder() / "datasets" / name
    target = home / "photos"
    if target.exists():
        return target
    with writing(target, DataError), FileLock(home / ".lock"):
        if not target.exists():
            for left_by_killed_run in filter(Path.is_dir, home.iterdir()):
                shutil.rmtree(left_by_killed_run)
            with staged(target) as draft:
                write(draft)
    return target
