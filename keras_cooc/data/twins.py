"""Finding edited copies: mirrored, turned, tilted, cropped, bordered or watermarked.

A backbone's vectors propose a few neighbours of each photo, and its outline, which is the fine
detail of its thumbnail, decides. Look-alikes are neighbours too, but their detail does not line up.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_cooc.data.duplicates import SIDE, detail
from keras_cooc.data.listing import Example
from keras_cooc.system.parallel import batched

# The correlation of the outlines from which two photos are one picture.
_SAME = 0.84
# A subject on another background correlates less. Then the vectors must have this cosine too, where
# those of the photos around them have less than the last.
_PARTLY_SAME, _SAME_SUBJECT, _OTHER_SUBJECT = 0.6, 0.93, 0.86
_NEIGHBOURS = 3
# Below this after the coarse search, the fine one is not worth its time.
_PROMISING = 0.4
# The side of the middle that is sought in the other photo, and the most that it is scaled.
_MIDDLE, _ZOOM = 20, 1.36
_TILTS = (-8, -4, 4, 8)
# A photo that has this many others in the same place shows a fixed camera's scene. A copy of it
# must be nearer than they are, by `_STANDS_OUT`.
_CROWD, _SAME_PLACE, _STANDS_OUT = 5, 0.5, 0.25
_VECTOR_SIZE = 512
_CELLS = 2**24


class Fingerprints(NamedTuple):
    """What some photos are recognised by.

    Attributes:
        outlines: Int8 (photos, side, side), from `outlines_of`.
        vectors: Float16 (photos, size), from `shortened`. With no columns, only copies that keep
            the whole picture are found.
    """

    outlines: np.ndarray
    vectors: np.ndarray

    def take(self, rows: Sequence[int] | np.ndarray) -> "Fingerprints":
        return Fingerprints(self.outlines[rows], self.vectors[rows])

    def join(self, more: "Fingerprints") -> "Fingerprints":
        return Fingerprints(*map(np.concatenate, zip(self, more, strict=True)))


def outlines_of(examples: Sequence[Example]) -> np.ndarray:
    """Return surveyed photos' detail at even contrast, so that no bar's edge counts for much."""
    from scipy import ndimage

    outlines = [np.zeros((0, SIDE, SIDE), np.int8)]
    for some in batched(examples, 1024):
        thumbnails = np.frombuffer(b"".join(each.thumbnail or b"" for each in some), np.uint8)
        fine = detail(thumbnails.reshape(len(some), -1, SIDE).astype(np.float32))
        contrast = np.sqrt(ndimage.gaussian_filter(fine**2, 2, axes=(1, 2)) + 0.25)
        outlines.append(np.rint(24 * fine / contrast).clip(-127, 127).astype(np.int8))
    return np.concatenate(outlines)


def shortened(vectors: np.ndarray) -> np.ndarray:
    """Return unit vectors of at most 512 values. Longer ones are folded, which keeps neighbours."""
    count, size = vectors.shape
    if size > _VECTOR_SIZE:
        padded = np.pad(vectors, [(0, 0), (0, -size % _VECTOR_SIZE)])
        vectors = padded.reshape(count, -1, _VECTOR_SIZE).sum(1)
    return _unit(vectors).astype(np.float16)


def find(photos: Fingerprints, known: int = 0) -> list[tuple[int, int]]:
    """Return pairs of positions that show one picture, the closest match first.

    With `known`, each pair is a photo from that position on, and one of those before it.
    """
    flat, vectors = _unit(photos.outlines), _unit(photos.vectors)
    scores: dict[tuple[int, int], float] = {}

    for pair, _ in _neighbours(_unit(_symmetric_part(photos.outlines)), 2, known):
        turns = _turns(photos.outlines[pair[0]])
        likeness = _unit(turns) @ flat[pair[1]]
        if likeness.max() > _PROMISING:
            scores[pair] = _best_match(turns[likeness.argmax()], photos.outlines[pair[1]])
    for pair, nearest in _neighbours(vectors, _NEIGHBOURS * bool(vectors.size), known):
        if scores.get(pair, 0) < _SAME:
            match = _best_match(photos.outlines[pair[0]], photos.outlines[pair[1]], nearest)
            scores[pair] = max(match, scores.get(pair, 0))

    @functools.cache
    def crowd(photo: int) -> np.ndarray | None:
        """If others share a photo's place: how far the outlines and the vectors of those are."""
        distances = 1 - flat @ flat[photo]
        crowded = np.sum(distances < 1 - _SAME_PLACE) > _CROWD
        return _crowd_distances(distances, 1 - vectors @ vectors[photo]) if crowded else None

    def stands_out(first: int, second: int) -> bool:
        gaps = 1 - np.array([flat[first] @ flat[second], vectors[first] @ vectors[second]])
        usual = [each for each in (crowd(first), crowd(second)) if each is not None]
        return not usual or bool(np.any(gaps < _STANDS_OUT * np.min(usual, axis=0)))

    def same_subject(first: int, second: int) -> bool:
        if vectors[first] @ vectors[second] < _SAME_SUBJECT or len(vectors) <= _CROWD:
            return False
        distances = _crowd_distances(*(1 - vectors[[first, second]] @ vectors.T))
        return bool(distances.min() > 1 - _OTHER_SUBJECT)

    pairs = sorted((x for x in scores if scores[x] >= _PARTLY_SAME), key=lambda x: -scores[x])
    return [x for x in pairs if (scores[x] >= _SAME or same_subject(*x)) and stands_out(*x)]


def sharing_a_place(outlines: np.ndarray, photos: list[int]) -> Iterator[np.ndarray]:
    """Yield, for each of some photos, the positions of those taken of its scene from its place."""
    flat = _unit(outlines)
    for some in batched(photos, max(1, _CELLS // len(outlines))):
        yield from map(np.flatnonzero, flat[some] @ flat.T > _SAME_PLACE)


def _crowd_distances(*distances: np.ndarray) -> np.ndarray:
    return np.partition(distances, _CROWD)[:, _CROWD]


def _unit(rows: np.ndarray) -> np.ndarray:
    flat = rows.reshape(len(rows), np.prod(rows.shape[1:])).astype(np.float32)
    flat /= np.linalg.norm(flat, axis=1, keepdims=True) + 1e-6
    return flat


def _turns(squares: np.ndarray) -> np.ndarray:
    """Return the eight ways to turn and mirror (..., side, side), on a new first axis."""
    return np.stack([np.rot90(x, n, (-2, -1)) for x in (squares, squares.mT) for n in range(4)])


def _symmetric_part(outlines: np.ndarray) -> np.ndarray:
    """Return values that stay the same however a photo is turned or mirrored."""
    rows, columns = np.triu_indices(SIDE // 2)
    places = _turns(np.arange(SIDE**2).reshape(SIDE, SIDE))[:, rows[::2], columns[::2]]
    return outlines.reshape(len(outlines), SIDE**2)[:, places].sum(1, np.float32)


def _neighbours(
    vectors: np.ndarray, count: int, known: int
) -> Iterator[tuple[tuple[int, int], bool]]:
    """Yield each photo with its nearest, the later first, and whether each is the other's best."""
    others = vectors[:known] if known else vectors
    count = min(count, len(others) - (not known))
    if count < 1:
        return
    nearest = np.full((len(vectors), count), -1)
    step = max(1, _CELLS // len(others))
    for start in range(known, len(vectors), step):
        likeness = vectors[start : start + step] @ others.T
        rows = np.arange(len(likeness))
        if not known:
            likeness[rows, start + rows] = -2
        for rank in range(count):
            nearest[start + rows, rank] = best = likeness.argmax(1)
            likeness[rows, best] = -2
    pairs: dict[tuple[int, int], bool] = {}
    for photo in range(known, len(vectors)):
        for rank, other in enumerate(nearest[photo].tolist()):
            mutual = not rank and (known or nearest[other, 0] == photo)
            pair = max(photo, other), min(photo, other)
            pairs[pair] = pairs.get(pair, False) or bool(mutual)
    yield from pairs.items()


class _Placings(NamedTuple):
    """Ways to lay the middle on one axis of a photo: each (scale, shift), and its interpolation."""

    values: np.ndarray
    matrices: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "_Placings":
        scales, shifts = values.T[:, :, None]
        places = (SIDE - 1) / 2 + shifts + scales * (np.arange(_MIDDLE) - (_MIDDLE - 1) / 2)
        distances = np.abs(places[:, None] - np.arange(SIDE)[:, None])
        return cls(values, np.maximum(1 - distances, 0).astype(np.float32))

    def around(self, index: int) -> "_Placings":
        steps = np.linspace(-0.6, 0.6, 5)
        return self.of(self.values[index] + [(0.06 * x, y) for x in steps for y in steps])


@functools.cache
def _coarse() -> _Placings:
    """One picture lies within the other, so the more it is scaled, the further it can be moved."""
    scales = np.geomspace(1 / _ZOOM, _ZOOM, 11)
    reaches = (np.abs(scales - 1) * SIDE / 2 + 1.5).astype(int)
    values = [(x, y) for x, far in zip(scales, reaches, strict=True) for y in range(-far, far + 1)]
    return _Placings.of(np.array(values))


def _best_match(first: np.ndarray, second: np.ndarray, thorough: bool = False) -> float:
    """Return the best correlation of one's middle with the other; `thorough` mirrors and tilts."""
    from scipy import ndimage

    first, second = first.astype(np.float32), second.astype(np.float32)
    forms = [first]
    if thorough:
        forms += [
            first[:, ::-1],
            *(ndimage.rotate(first, x, reshape=False, order=1) for x in _TILTS),
        ]
    margin, coarse, best = (SIDE - _MIDDLE) // 2, _coarse(), 0.0
    for form in forms:
        middle = _unit(form[None, margin:-margin, margin:-margin]).reshape(_MIDDLE, _MIDDLE)
        rough = _correlations(middle, second, coarse, coarse)
        if rough.max() > _PROMISING:
            down, across = map(coarse.around, divmod(int(rough.argmax()), len(rough)))
            windows = np.einsum(
                "ypi,pq,xqj->yxij", down.matrices, second, across.matrices, optimize=True
            )
            best = max(
                best, float((_unit(windows.reshape(-1, middle.size)) @ middle.ravel()).max())
            )
        if best >= _SAME:
            break
    return best


def _correlations(
    middle: np.ndarray, photo: np.ndarray, down: _Placings, across: _Placings
) -> np.ndarray:
    """Return the correlation for each pair of placings, by one product. It is a little too low."""
    spread = down.matrices.reshape(-1, _MIDDLE) @ middle
    gathered = photo @ across.matrices
    products = spread.reshape(len(down.values), -1) @ gathered.reshape(len(across.values), -1).T
    return products / np.sqrt(down.matrices.sum(2) @ photo**2 @ across.matrices.sum(2).T + 1)
