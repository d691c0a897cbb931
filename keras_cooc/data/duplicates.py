"""Finding photos that show the same moment, from their thumbnails.

A coarse sketch of each photo proposes a few neighbours, and the thumbnails decide. A *copy* (saved
again or resized) counts under any label. A *burst* (shifted or exposed differently) counts only
within a class: a fixed camera takes much the same picture of every species.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

SIDE = 32
THUMBNAIL_SHAPE = (SIDE + SIDE // 8, SIDE)  # Rows of brightness, then of coarser colour.

_MAX_SHIFT = 3
_BURST_NEIGHBOURS = 3
_MIN_SKETCH_LIKENESS = 0.6
_MIN_BURST_EVIDENCE = 17.0
_MAX_COPY_DIFFERENCE = 12
_CHUNK = 256


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return all that is kept of an RGB photo for finding duplicates, about a kilobyte."""
    small = Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    brightness, *colour = small.convert("YCbCr").split()
    rows = [np.asarray(brightness), *(np.reshape(plane.reduce(4), (-1, SIDE)) for plane in colour)]
    return np.concatenate(rows)


def near_duplicates(thumbnails: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Return (pairs, 2) indices that link each set of near-duplicates together."""
    chunks = range(0, len(thumbnails), _CHUNK)
    sketches = np.concatenate([_sketch(thumbnails[i : i + _CHUNK]) for i in chunks])
    by_class = defaultdict(list)
    for i, label in enumerate(labels):
        by_class[label].append(i)
    classmates = [
        np.array(members)[_nearest_earlier(sketches[members], _BURST_NEIGHBOURS)]
        for members in by_class.values()
    ]
    copies = _confirmed(_nearest_earlier(sketches, 1), thumbnails, _are_copies)
    bursts = _confirmed(np.concatenate(classmates), thumbnails, _are_bursts)
    return np.concatenate([copies, bursts])


def _sketch(thumbnails: np.ndarray) -> np.ndarray:
    """Return the lowest cosine frequencies, which a small shift hardly moves, at unit length."""
    frequency = np.arange(6)
    basis = np.cos(np.pi * np.outer(frequency, np.arange(SIDE) + 0.5) / SIDE)
    # Weighting by frequency keeps the light and dark halves of a photo from deciding alone.
    spectrum = basis @ thumbnails[:, :SIDE] @ basis.T * np.hypot(frequency, frequency[:, None])
    flat = spectrum.reshape(len(thumbnails), -1).astype(np.float32)
    return flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1)


def _nearest_earlier(sketches: np.ndarray, count: int) -> np.ndarray:
    """Pair each sketch with those most like it among the earlier ones.

    Looking only back links a burst of any length into one piece, where mutual neighbours would
    form islands.
    """
    pairs = [np.zeros((0, 2), int)]
    for start in range(0, len(sketches), _CHUNK):
        likeness = sketches[start : start + _CHUNK] @ sketches[: start + _CHUNK].T
        rows = np.arange(len(likeness))
        likeness[:, start:][rows[:, None] <= rows] = -1
        for _ in range(count):
            best = likeness.argmax(axis=1)
            alike = likeness[rows, best] > _MIN_SKETCH_LIKENESS
            pairs.append(np.stack([start + rows, best], axis=1)[alike])
            likeness[rows, best] = -1
    return np.concatenate(pairs)


def _confirmed(
    pairs: np.ndarray, thumbnails: np.ndarray, test: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    passed = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), _CHUNK):
        first, second = thumbnails[pairs[start : start + _CHUNK].T].astype(np.float32)
        passed[start : start + _CHUNK] = test(first, second)
    return pairs[passed]


def _are_copies(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first - second).max(axis=(1, 2)) <= _MAX_COPY_DIFFERENCE


def _are_bursts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _evidence(first, second) > _MIN_BURST_EVIDENCE


def _evidence(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how surely the detail of two thumbnails is the same, at the best small shift.

    Any two specks in a plain sky correlate well, so the correlation is turned into Fisher's z,
    which grows with the number of pixels that carry the detail.
    """
    from scipy import ndimage

    def detail(thumbnails: np.ndarray) -> np.ndarray:
        grey = thumbnails[:, :SIDE]
        band = ndimage.gaussian_laplace(grey, 0.8, axes=(1, 2))
        return band / (np.linalg.norm(band, axis=(1, 2), keepdims=True) + 1e-3)

    a, b = detail(first), detail(second)
    margin = [(0, 0), (_MAX_SHIFT, _MAX_SHIFT), (_MAX_SHIFT, _MAX_SHIFT)]
    shifted = np.lib.stride_tricks.sliding_window_view(np.pad(b, margin), (SIDE, SIDE), (1, 2))
    correlation = np.einsum("nyx,nijyx->nij", a, shifted).max(axis=(1, 2))
    pixels = 1 / (np.maximum((a**4).sum(axis=(1, 2)), (b**4).sum(axis=(1, 2))) + 1e-9)
    return np.arctanh(correlation.clip(0, 0.999)) * np.sqrt(pixels)
