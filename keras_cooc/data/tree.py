"""Which folders of a tree are classes, which are splits, and which only wrap others."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from keras_cooc.data.listing import SPLIT_NAMES, spelling, split_in
from keras_cooc.data.notes import name_some
from keras_cooc.errors import DataError

# Each labelled photo's class and split.
Labels = dict[Path, tuple[str, str | None]]


@dataclass
class Folder:
    """A folder that has photos somewhere in it.

    Attributes:
        path: Where it is.
        depth: How far below the data's own folder.
        own: The photos that lie directly in it.
        folders: Its subfolders, by name.
    """

    path: Path
    depth: int = 0
    own: list[Path] = field(default_factory=list)
    folders: dict[str, "Folder"] = field(default_factory=dict)

    @classmethod
    def of(cls, root: Path, photos: list[Path]) -> "Folder":
        tree, start = cls(root), len(root.parts)
        for photo in photos:
            folder = tree
            for part in photo.parts[start:-1]:
                # An old archive can unpack to names that are not UTF-8, which could not be saved.
                name = os.fsencode(part).decode(errors="backslashreplace")
                if name not in folder.folders:
                    folder.folders[name] = cls(folder.path / part, folder.depth + 1)
                folder = folder.folders[name]
            folder.own.append(photo)
        return tree

    @cached_property
    def photos(self) -> list[Path]:
        """Those at any depth."""
        return self.own + [photo for each in self.folders.values() for photo in each.photos]

    @property
    def is_nested(self) -> bool:
        """Whether most of its photos are in subfolders."""
        return 2 * len(self.own) < len(self.photos)

    @cached_property
    def inner(self) -> "Folder":
        """The first folder down from this one to hold several others; failing that, this one."""
        folder = self
        while len(folder.folders) == 1 and folder.is_nested:
            (folder,) = folder.folders.values()
        return folder if len(folder.folders) > 1 and folder.is_nested else self

    def shares_with(self, names: Collection[str]) -> int:
        """Return how many of these names its subfolders have."""
        return len({*map(spelling, self.inner.folders)} & {*map(spelling, names)})


def at_depth(folder: Folder, depth: int, split: str | None = None) -> Labels:
    """Take the folders at one depth as the classes, and any that ends above it."""
    labels: Labels = {}
    for name, each in folder.folders.items():
        if each.depth == depth or not (each.folders or split_in(name)):
            labels |= dict.fromkeys(each.photos, (name, split))
        else:
            labels |= at_depth(each, depth, split or split_in(name))
    return labels


def by_shape(folder: Folder, known: Collection[str] = ()) -> Labels:
    """Read a tree. `known` classes, as of a model, settle what its shape leaves open."""
    if splits := _splits(folder):
        return _within_splits(splits, known)
    if len(folder.folders) == 1 and folder.inner is not folder:
        ((name, lone),) = folder.folders.items()
        if name not in known:
            # To a model, one new class with its visits is as likely as several in a wrapper.
            if lone.own or (known and not _splits(lone.inner) and not lone.shares_with(known)):
                raise _ambiguous(folder)
            return by_shape(lone, known)
    return _classes(folder, known)


def _role(name: str) -> str | None:
    """Return the split that a name hints at, even if run together like `trainset`."""
    starts = (split for word, split in SPLIT_NAMES.items() if name.lower().startswith(word))
    return split_in(name) or next(starts, None)


def _splits(folder: Folder) -> list[tuple[str, Folder]]:
    """Return the subfolders that are splits. A name is not enough: `train` may be a vehicle."""
    children = folder.folders
    exact = {name: SPLIT_NAMES[name.lower()] for name in children if name.lower() in SPLIT_NAMES}
    # Beside `train`, a `train_old` is something else.
    roles = {n: r for n in children if (r := _role(n)) and r not in exact.values()} | exact
    nested = {name: role for name, role in roles.items() if children[name].is_nested}
    others = [name for name in children if name not in roles]

    if len(exact) == len(children) > 1 and not nested:
        raise DataError(
            f"The splits in {folder.path} ({name_some(list(exact))}) hold no class folders. Put "
            "each class's photos in a folder of its own inside each split."
        )
    if train := next((name for name, role in nested.items() if role == "train"), None):
        classes = children[train].inner.folders
        partners = [
            name
            for name, role in roles.items()
            if role != "train" and (split_in(name) or children[name].shares_with(classes))
        ]
        if train in exact and others and not set(partners) & set(nested):
            raise _ambiguous(folder)
        if train not in exact and not partners:
            return []
        if train not in exact and others:
            raise _ambiguous(folder)
        chosen = [name for name in roles if name in partners or nested.get(name) == "train"]
        return [(roles[name], children[name]) for name in chosen]

    held_out = [name for name in nested if children[name].shares_with(others)]
    if held_out:  # they lie among the training classes
        rest = {name: each for name, each in children.items() if name not in held_out}
        train_folder = Folder(folder.path, folder.depth, folders=rest)
        return [("train", train_folder), *((nested[name], children[name]) for name in held_out)]
    if len(exact) == len(children) or len(nested.keys() & exact) > 1:
        return [(role, children[name]) for name, role in nested.items()]
    return []


def _within_splits(splits: list[tuple[str, Folder]], known: Collection[str]) -> Labels:
    """A class that is seen only outside the training split is no class, unless it is known."""
    labels: Labels = {}
    trains = [folder for split, folder in splits if split == "train"]
    for folder in trains or [folder for _, folder in splits]:
        split = next(split for split, each in splits if each is folder)
        labels |= {x: (name, split) for x, (name, _) in _classes(folder.inner, known).items()}
    if not trains:
        return labels

    classes = {*known, *(name for name, _ in labels.values())}
    spellings = {spelling(name): name for name in sorted(classes)}

    def class_folders(folder: Folder) -> Iterator[tuple[str, Folder]]:
        for name, each in folder.folders.items():
            if label := name if name in classes else spellings.get(spelling(name)):
                yield label, each
            elif not each.own:
                yield from class_folders(each)

    for split, folder in splits:
        for name, each in class_folders(folder) if split != "train" else ():
            labels |= dict.fromkeys(each.photos, (name, split))
    return labels


def _classes(folder: Folder, known: Collection[str]) -> Labels:
    """Take a folder's subfolders as classes, unless theirs could be."""
    children = folder.folders
    plain = [name for name, each in children.items() if each.own]
    # Such as a backup, or the archive unpacked again: it holds the classes that lie beside it.
    children = {
        name: each
        for name, each in children.items()
        if each.own or 2 * each.shares_with(set(plain) - {name}) <= len(each.inner.folders)
    }
    nested = [each for each in children.values() if not each.own]
    below = {name for each in nested for name in each.folders}
    if below and len(nested) == len(children) and {*map(str.lower, below)} <= SPLIT_NAMES.keys():
        return {
            photo: (name, SPLIT_NAMES[split.lower()])
            for name, each in children.items()
            for split, part in each.folders.items()
            for photo in part.photos
        }

    branching = any(len(each.inner.folders) > 1 for each in nested)
    are_known = any(name in known for name, each in children.items() if not each.own)
    if branching and 2 * len(nested) > len(children) > 1 and not are_known:
        if below & set(known):
            return at_depth(folder, folder.depth + 2)
        raise _ambiguous(folder)
    return {photo: (name, None) for name, each in children.items() for photo in each.photos}


def _ambiguous(folder: Folder) -> DataError:
    inner = [each.inner for each in folder.folders.values() if each.folders]
    below = dict.fromkeys(name for each in inner for name in each.folders)
    depths = folder.depth + 1, max(each.depth for each in inner) + 1
    return DataError(
        f"In {folder.path}, the classes could be the folders {name_some(list(folder.folders), 4)} "
        f"(--class-depth {depths[0]}), or those inside them: {name_some(list(below), 4)} "
        f"(--class-depth {depths[1]}). Give that option, or the one folder that you mean."
    )
