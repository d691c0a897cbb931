"""Finding photos that show the same moment, from their thumbnails.

A coarse sketch of each photo proposes a few neighbours, and the thumbnails decide. A *copy* (saved
again or resized) counts under any label. A *burst* (shifted or exposed differently) counts only
within a class: a fixed camera takes much the same picture of every species.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

Links = Sequence[Sequence[int]]

SIDE = 32
THUMBNAIL_SHAPE = (SIDE + SIDE // 8, SIDE)  # Rows of brightness, then of coarser colour.

_BAND = (0.6, 1.2)  # Detail is the difference between these two blurs.
_MAX_SHIFT = 3
_ZOOMS = (1, 0.93, 1.07)
_BURST_NEIGHBOURS = 3
_MIN_SKETCH_LIKENESS = 0.6
_MIN_BURST_EVIDENCE = 10.0  # Distinct birds or dishes of like colours reach about 8.
_MAX_COLOUR_CHANGE = 0.45
_MIN_COPY_CORRELATION = 0.9
_MAX_COPY_DIFFERENCE = 12
_PLAIN = 24  # What JPEG can do to a border, near the picture.
_CHUNK = 256


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return all that is kept of an RGB photo for finding duplicates, about a kilobyte."""
    picture = Image.fromarray(pixels)
    small = picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR, _inside_frame(picture), 4)
    brightness, *colour = small.convert("YCbCr").split()
    planes = [brightness, *(plane.reduce(4) for plane in colour)]
    return np.concatenate([np.asarray(plane).reshape(-1, SIDE) for plane in planes])


def _inside_frame(picture: Image.Image) -> tuple[int, int, int, int] | None:
    """Return what lies within a plain border of one width all round, if there is such a border."""
    grey = picture.convert("L")
    corner = np.asarray(grey.crop((0, 0, 1, 1))).item()
    box = grey.point((255 * (np.abs(np.arange(256) - corner) > _PLAIN)).tolist()).getbbox()
    if box is None:
        return None
    widths = (*box[:2], grey.width - box[2], grey.height - box[3])
    even = min(widths) >= max(1, 0.9 * max(widths) - 1)
    return box if even and 4 * max(widths) < min(grey.size) else None


def near_duplicates(thumbnails: np.ndarray, labels: Sequence[str]) -> tuple[Links, Links]:
    """Return pairs of positions that link each set of copies together, and each burst."""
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
    return copies.tolist(), bursts.tolist()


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
    """Whether no spot differs, beyond what resizing does at an edge, and the detail agrees."""
    from scipy import ndimage

    contrast = ndimage.morphological_gradient(first, size=(1, 3, 3))
    difference = (np.abs(first - second) - contrast / 3).max(axis=(1, 2))
    correlation = (_middle(detail(first)) * _middle(detail(second))).sum(axis=(1, 2))
    return (difference < _MAX_COPY_DIFFERENCE) & (correlation > _MIN_COPY_CORRELATION)


def _are_bursts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    same_colours = _colour_change(first, second) < _MAX_COLOUR_CHANGE
    return same_colours & (_evidence(first, second) > _MIN_BURST_EVIDENCE)


def _colour_change(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the change in colour as a share of the colour, with a floor for grey photos."""
    a, b = first[:, SIDE:] - 128, second[:, SIDE:] - 128
    return np.sqrt(((a - b) ** 2).mean(axis=(1, 2)) / ((a**2 + b**2).mean(axis=(1, 2)) + 25))


def _evidence(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how surely the detail of two thumbnails is the same, at the best shift and zoom.

    Any two specks in a plain sky correlate well, so the correlation is turned into Fisher's z,
    which grows with the number of pixels that carry the detail.
    """
    fine = detail(first)
    middles = np.stack([_middle(fine, zoom) for zoom in _ZOOMS], axis=1)
    windows = np.lib.stride_tricks.sliding_window_view(detail(second), middles.shape[2:], (1, 2))
    windows = windows.reshape(len(second), -1, middles[0, 0].size)
    lengths = np.sqrt(np.einsum("nwp,nwp->nw", windows, windows)) + 1e-3
    correlation = middles.reshape(len(first), len(_ZOOMS), -1) @ windows.mT / lengths[:, None]
    pixels = 1 / (np.square(np.square(middles[:, 0])).sum(axis=(1, 2)) + 1e-9)
    return np.arctanh(correlation.max(axis=(1, 2)).clip(0, 0.999)) * np.sqrt(pixels)


def detail(thumbnails: np.ndarray) -> np.ndarray:
    """Return the edges and spots of the brightness, without its smooth changes."""
    from scipy import ndimage

    fine, coarse = (ndimage.gaussian_filter(thumbnails[:, :SIDE], s, axes=(1, 2)) for s in _BAND)
    return fine - coarse


def _middle(detail: np.ndarray, zoom: float = 1) -> np.ndarray:
    """Return the middle at unit length. This leaves room to shift, and leaves out a frame."""
    centre = (SIDE - 1) / 2
    positions = centre + (np.arange(_MAX_SHIFT, SIDE - _MAX_SHIFT) - centre) / zoom
    interpolate = np.maximum(1 - np.abs(positions[:, None] - np.arange(SIDE)), 0, dtype=np.float32)
    middle = interpolate @ detail @ interpolate.T
    return middle / (np.linalg.norm(middle, axis=(1, 2), keepdims=True) + 1e-3)
