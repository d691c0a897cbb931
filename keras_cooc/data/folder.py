"""Class folders, with or without train, val and test folders above them."""

import os
import re
from collections import defaultdict
from pathlib import Path

from keras_cooc.data.files import is_photo, walk
from keras_cooc.data.listing import SPLIT_NAMES, Example, Listing, name_some
from keras_cooc.errors import DataError


def load_folder(root: Path) -> Listing:
    """List `root/<class>/**` or `root/<split>/<class>/**`."""
    photos: list[Path] = []
    others: list[Path] = []
    for path in walk(root):
        (photos if is_photo(path) else others).append(path.relative_to(root))
    if not photos:
        raise DataError(f"There are no photos in {root}.")

    splits = _split_folders(root, photos)
    examples, loose = [], []
    for photo in photos:
        # An old archive can unpack to names that are not UTF-8, which could not be saved as labels.
        folders = [os.fsencode(name).decode(errors="backslashreplace") for name in photo.parts[:-1]]
        if splits and len(folders) > 1 and folders[0] in splits:
            examples.append(Example(root / photo, folders[1], splits[folders[0]]))
        elif not splits and folders:
            examples.append(Example(root / photo, folders[0]))
        else:
            loose.append(photo)
    if not examples:
        raise DataError(
            f"The photos in {root} have no class. Put each class's photos in a folder of its own, "
            "or list them in a table of paths and labels."
        )

    notes = [
        f"Passed over, as {why}: {name_some(paths)}."
        for why, paths in [("in no class folder", loose), ("not photos by their names", others)]
        if paths
    ]
    return Listing(root.resolve().name, tuple(examples), " ".join(notes))


def _split_folders(root: Path, photos: list[Path]) -> dict[str, str]:
    """Map the top folders that are splits to their split; empty when they are all classes.

    A name is not enough: among vehicles, `train` is a class. A split also holds class folders.
    """
    nested: dict[str, list[bool]] = defaultdict(list)
    for photo in photos:
        if len(photo.parts) > 1:
            nested[photo.parts[0]].append(len(photo.parts) > 2)
    named = {top: SPLIT_NAMES[top.lower()] for top in nested if top.lower() in SPLIT_NAMES}
    splits = {top: split for top, split in named.items() if any(nested[top])}
    if len(named) == len(nested) and not splits and len(named) > 1:
        raise DataError(
            f"The splits in {root} ({name_some(list(named))}) hold no class folders. Put each "
            "class's photos in a folder of its own inside each split."
        )
    if len(named) == len(nested) or len(splits) > 1:
        return splits
    if loose := _loosely_named_splits(root, photos):
        return loose
    for top, split in splits.items():
        if split == "train" and all(nested[top]):
            beside = name_some([other for other in nested if other not in named])
            raise DataError(
                f"{root / top} could be a split or a class, as it holds folders and stands beside "
                f"{beside}. If it is a split, name the others val or test, or move them out. If it "
                "is a class, move its photos up out of their folders."
            )
    return {}


def _loosely_named_splits(root: Path, photos: list[Path]) -> dict[str, str]:
    """Find splits with names like `training_set` and `TestImages`, which hold the same classes."""
    inside = defaultdict(set)
    for photo in photos:
        if len(photo.parts) > 2:
            inside[photo.parts[0]].add(photo.parts[1])
    splits = {}
    for top in inside:
        words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", top))
        if len(meanings := {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}) == 1:
            splits[top] = meanings.pop()
    if "train" not in splits.values() or len(set(splits.values())) < 2:
        return {}
    if len(splits) < len(inside) or not set.intersection(*inside.values()):
        raise DataError(
            f"In {root}, {name_some(list(splits))} could be splits or classes. If they are splits, "
            "name them train, val and test, with the class folders directly inside. If they are "
            "classes, move their photos up out of their folders."
        )
    return splits
