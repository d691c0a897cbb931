"""One pass over a listing's files: what cannot be read, and what is there twice."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_cooc.data import twins
from keras_cooc.data.duplicates import THUMBNAIL_SHAPE, Links, near_duplicates, thumbnail
from keras_cooc.data.listing import Example, Listing
from keras_cooc.data.notes import Note, name_some
from keras_cooc.data.photos import read_photo
from keras_cooc.errors import DataError, PhotoError
from keras_cooc.system.parallel import map_ahead
from keras_cooc.system.progress import progress
from keras_cooc.system.text import count

if TYPE_CHECKING:
    from keras_cooc.distribute.devices import Devices

_NEARLY_ALL = 0.75
_SCENE_PHOTOS = 3
# As for the usual backbone, so that a file and its pixels in memory have one thumbnail.
_DECODED_SIDE = 224


@dataclass(frozen=True)
class Survey:
    """What `survey` found.

    Attributes:
        listing: The readable examples, each with its digest, and with duplicates in one group.
        unreadable: The path of each example left out, and a sentence that names it and says why.
        duplicates: The sets of examples that show the same picture, or nearly.
        notes: Sentences for the user about those duplicates.

    Example:
        >>> found = survey(keras_cooc.data.load("birds"))
        >>> all(example.digest for example in found.listing.examples)
        True
    """

    listing: Listing
    unreadable: tuple[tuple[Path, str], ...]
    duplicates: tuple[tuple[Example, ...], ...]
    notes: tuple[str, ...]


def survey(listing: Listing, devices: "Devices | None" = None) -> Survey:
    """Decode every photo once, small; raise `DataError` if none can be read.

    Each worker of `devices` opens only its share, and all get the same result.

    Args:
        listing: The photos.
        devices: The workers of a fit, if several share it.

    Returns:
        The readable photos, with duplicates in one group, and what was wrong with the others.

    Example:
        >>> survey(keras_cooc.data.load("birds")).unreadable
        ()
    """
    from keras_cooc.distribute.devices import ALONE  # the rest of this package needs no TensorFlow

    devices = devices or ALONE
    examples, file_hashes, thumbnails, unreadable = _read_all(listing.examples, devices)
    if not examples:
        reasons = [reason for _, reason in unreadable]
        raise DataError(" ".join([f"No photo of {listing.name} can be read.", *reasons[:1]]))

    same_picture, caveats = devices.ask_chief(lambda: _same_pictures(examples, thumbnails))
    examples = regrouped(examples, [*same_picture, *_links(file_hashes)])
    duplicates = linked(examples, same_picture)
    notes = (*describe(duplicates), *caveats)
    return Survey(replace(listing, examples=tuple(examples)), unreadable, duplicates, notes)


def regrouped(examples: Sequence[Example], links: Links) -> list[Example]:
    """Return the examples with the groups of linked ones joined. No name depends on their order."""
    examples = list(examples)
    for members in _linked_sets([*links, *_links(e.group for e in examples)]):
        given = [name for i in members if (name := examples[i].group) is not None]
        name = min(given or [examples[i].key for i in members])
        for i in members:
            examples[i] = replace(examples[i], group=name)
    return examples


def linked(examples: Sequence[Example], links: Links) -> tuple[tuple[Example, ...], ...]:
    """Return the sets of examples that the links join."""
    return tuple(tuple(examples[i] for i in found) for found in _linked_sets(links))


def _same_pictures(examples: list[Example], thumbnails: np.ndarray) -> tuple[Links, list[str]]:
    """Link the duplicates, by the widest sense of the word that still leaves photos to hold out."""
    labels = [example.label for example in examples]
    exact = _links(example.digest for example in examples)
    copies, bursts = near_duplicates(thumbnails, labels)
    if not _swallows_classes([*exact, *copies, *bursts], labels):
        return [*exact, *copies, *_without_scenes(bursts, examples)], []
    caveat = (
        "Most classes look like one long burst, as from a fixed camera, so only copies count as "
        "duplicates and the accuracy may flatter. For a fair figure, give the split yourself, or "
        "a table whose group column names each visit or specimen."
    )
    return exact if _swallows_classes([*exact, *copies], labels) else [*exact, *copies], [caveat]


def _without_scenes(bursts: Links, examples: list[Example]) -> Links:
    """Leave out the bursts whose scene other classes share: those are a fixed camera's photos."""
    if not bursts:
        return bursts
    sets, labels = _linked_sets(bursts), np.array([example.label for example in examples])
    firsts = [members[0] for members in sets]
    places = twins.sharing_a_place(twins.outlines_of(examples), firsts)
    scenes = {
        photo
        for members, others in zip(sets, places, strict=True)
        if np.sum(labels[others] != labels[members[0]]) >= _SCENE_PHOTOS
        for photo in members
    }
    return [link for link in bursts if link[0] not in scenes]


def _swallows_classes(links: Links, labels: list[str]) -> bool:
    """Whether most photos are in linked sets that hold nearly all of their class."""
    sizes = Counter(labels)
    swallowed = sum(
        count
        for members in _linked_sets(links)
        for label, count in Counter(labels[i] for i in members).items()
        if count > max(2, _NEARLY_ALL * sizes[label])
    )
    return swallowed > len(labels) / 2


def _read_all(
    listed: Sequence[Example], devices: "Devices"
) -> tuple[list[Example], list[str], np.ndarray, tuple[tuple[Path, str], ...]]:
    devices.require_same(
        "their list of photos", [(e.name, e.split, e.group, e.box) for e in listed]
    )
    owners = [devices.owner(example.name) for example in listed]
    mine = [e for e, owner in zip(listed, owners, strict=True) if owner == devices.worker]
    shares = devices.exchange(_read_share(mine))
    findings = [zip(share["hashes"], share["thumbnails"], strict=True) for share in shares]
    reasons = [iter(share["reasons"].tolist()) for share in shares]

    examples: list[Example] = []
    file_hashes, unreadable = [], []
    thumbnails = np.empty((len(listed), *THUMBNAIL_SHAPE), np.uint8)
    for example, owner in zip(listed, owners, strict=True):
        file_hash, small = next(findings[owner])
        if file_hash:
            file_hashes.append(file_hash.decode())
            thumbnails[len(examples)] = small
            digest = _digest(file_hashes[-1], example)
            examples.append(replace(example, digest=digest, thumbnail=small.tobytes()))
        else:
            unreadable.append((example.path, next(reasons[owner])))
    return examples, file_hashes, thumbnails[: len(examples)], tuple(unreadable)


def _read_share(share: Sequence[Example]) -> dict[str, np.ndarray]:
    """Return each photo's hash and thumbnail; for an unreadable one, blanks and a reason."""
    hashes, reasons = np.zeros(len(share), "S64"), []
    thumbnails = np.zeros((len(share), *THUMBNAIL_SHAPE), np.uint8)
    with progress("Checking photos", len(share)) as advance:
        for row, found in enumerate(map_ahead(_read_one, share)):
            if isinstance(found, str):
                reasons.append(found)
            else:
                hashes[row], thumbnails[row] = found
            advance(1)
    return {"hashes": hashes, "thumbnails": thumbnails, "reasons": np.array(reasons, str)}


def _read_one(example: Example) -> tuple[str, np.ndarray] | str:
    """Return the file's hash and the photo's thumbnail, or why it cannot be read."""
    try:
        pixels = read_photo(example.path, _DECODED_SIDE, example.box)
    except PhotoError as error:
        return str(error)
    with example.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest(), thumbnail(pixels)


def _digest(file_hash: str, example: Example) -> str:
    if example.box is None:
        return file_hash
    return hashlib.sha256(f"{file_hash}{list(map(float, example.box))}".encode()).hexdigest()


def _links(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Link each position to the first that has the same key, unless that is None."""
    first: dict[Hashable, int] = {}
    pairs = ((first.setdefault(key, i), i) for i, key in enumerate(keys) if key is not None)
    return [(i, j) for i, j in pairs if i != j]


def _linked_sets(links: Links) -> list[list[int]]:
    """Return the sets that the links join, in the order of their first members."""
    from scipy.cluster.hierarchy import DisjointSet  # `predict` should not wait for SciPy

    sets = DisjointSet(int(end) for link in links for end in link)
    for link in links:
        sets.merge(*link)
    return sorted(map(sorted, sets.subsets()))


def describe(
    duplicates: Sequence[Sequence[Example]], kind: str = "exactly or nearly"
) -> tuple[str, ...]:
    """Return sentences on some sets of duplicates."""
    notes = []
    if duplicates:
        repeats = sum(len(found) - 1 for found in duplicates)
        sets = [name_some([x.path for x in found], len(found)) for found in duplicates]
        note = Note(f"{count(repeats, 'photo')} repeat{'s' * (repeats == 1)} another, {kind}.")
        note.full = "\n  ".join([note, *sets])
        notes.append(note)
    for field, finding in [
        ("split", "The same picture is on both sides of the split"),
        ("label", "The same picture has different labels"),
    ]:
        clashes = []
        for found in duplicates:
            paths = {getattr(example, field): example.path for example in found}
            if len(paths) > 1:
                sides = (f"{path} ({value or 'no split'})" for value, path in paths.items())
                clashes.append(" and ".join(sides))
        if clashes:
            notes.append(Note.of(finding, clashes, 2))
    return tuple(notes)
