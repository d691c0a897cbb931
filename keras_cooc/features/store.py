"""The feature cache on disk: a folder for each backbone, and in it a file for each photo."""

import hashlib
import json
import os
import shutil
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np
import safetensors
import safetensors.numpy

from keras_cooc.distribute.devices import Arrays
from keras_cooc.errors import SettingsError
from keras_cooc.system.storage import folder_size, staged, writable_cache

# Raise this when photos are read or resized in another way, or a backbone's graph changes.
VERSION = 4
BUDGET_VARIABLE = "KERAS_COOC_CACHE_GB"
DEFAULT_BUDGET_GB = 32.0
# The model itself is still to be written, usually to the same disk.
_SPARE_BYTES = 2 * 10**9


def fingerprint(backbone: keras.Model, *details: object) -> str:
    """Hash all that decides a backbone's features: weights, input, outputs and `details`."""
    shapes = [backbone.input.shape, {name: x.shape for name, x in backbone.output.items()}]
    digest = hashlib.sha256(json.dumps([VERSION, shapes, repr(details)]).encode())
    for weight in backbone.weights:
        digest.update(np.ascontiguousarray(weight.numpy()).data)
    return digest.hexdigest()[:16]


def budget() -> int:
    """Return the most bytes that all cached features may take."""
    text = os.environ.get(BUDGET_VARIABLE) or DEFAULT_BUDGET_GB
    try:
        return int(float(text) * 10**9)
    except (ValueError, OverflowError):
        raise SettingsError(f"{BUDGET_VARIABLE} must be a number; got {text!r}.") from None


class FeatureCache:
    """One backbone's features, by photo digest.

    Files appear whole, and any may vanish at any time, so runs need no lock between them: a
    feature that cannot be read or stored is simply computed again.
    """

    def __init__(self, name: str) -> None:
        self.folder = writable_cache("features", name)
        self._room = 0
        self._lock = threading.Lock()

    def __contains__(self, key: str) -> bool:
        return self._file(key).exists()

    def reserve(self, wanted: int) -> int:
        """Make room for `wanted` more bytes, and return how many of them may be written.

        Other backbones' features go first, the least recently used before the rest.
        """
        sizes = {folder: folder_size(folder) for folder in self.folder.parent.glob("*/")}
        free = shutil.disk_usage(self.folder.parent).free - _SPARE_BYTES
        room = min(budget() - sum(sizes.values()), free)
        with suppress(FileNotFoundError):  # another run is evicting too
            for folder in sorted(sizes.keys() - {self.folder}, key=os.path.getmtime):
                if max(room, 0) < wanted:
                    shutil.rmtree(folder, ignore_errors=True)
                    room += sizes[folder]
        self._room = max(0, min(room, wanted))
        return self._room

    def get(self, key: str, names: Iterable[str]) -> Arrays | None:
        """Return the named features of one photo, or None if they are not all there and intact."""
        try:
            with safetensors.safe_open(self._file(key), "numpy") as file:
                features = {name: file.get_tensor(name) for name in names}
                if _checksums(features).items() <= (file.metadata() or {}).items():
                    return features
        except OSError:
            return None
        except safetensors.SafetensorError:
            pass
        with suppress(OSError), self._lock:  # which makes room to store them again
            size = self._file(key).stat().st_size
            self._file(key).unlink()
            self._room += size
        return None

    def put(self, key: str, features: Arrays) -> None:
        """Store one photo's features, if they fit in what was reserved."""
        size = sum(array.nbytes for array in features.values())
        with self._lock:
            if size > self._room:
                return
            self._room -= size
        with suppress(OSError), staged(self._file(key)) as draft:
            draft.write_bytes(safetensors.numpy.save(features, _checksums(features)))

    def _file(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"


def _checksums(features: Arrays) -> dict[str, str]:
    return {name: str(zlib.crc32(np.ascontiguousarray(x).data)) for name, x in features.items()}
