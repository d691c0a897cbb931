"""A table of feature vectors that may be larger than memory should be."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from keras_cooc.system.storage import writable_cache

_CHUNK_BYTES = 2**25


class Embeddings:
    """Float32 rows (count, size) in a temporary file, to be read again in chunks."""

    def __init__(self, batches: Iterable[np.ndarray] = ()) -> None:
        # The system's temporary folder is often in memory.
        self._file = tempfile.TemporaryFile(dir=writable_cache())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.count = self.size = 0
        for batch in batches:
            self.append(batch)

    def append(self, batch: np.ndarray) -> None:
        """Add rows at the end."""
        self._file.seek(4 * self.count * self.size)
        self._file.write(np.ascontiguousarray(batch, np.float32).data)
        self.count, self.size = self.count + len(batch), batch.shape[1]

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield each chunk's rows, and their values."""
        step = max(256, _CHUNK_BYTES // (4 * self.size))
        for start in range(0, self.count, step):
            rows = slice(start, min(start + step, self.count))
            yield rows, self.read(rows)

    def read(self, rows: slice = slice(None)) -> np.ndarray:
        """Return a run of rows, by default all."""
        start, stop, _ = rows.indices(self.count)
        self._file.seek(4 * start * self.size)
        return np.fromfile(self._file, np.float32, (stop - start) * self.size).reshape(
            -1, self.size
        )
