"""Deciding which photos a model learns from, and which it is scored on."""

import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from keras_cooc import data
from keras_cooc.data import Example, Listing, inspection
from keras_cooc.data.duplicates import Links
from keras_cooc.data.listing import spelling
from keras_cooc.data.notes import Note, in_full, name_some
from keras_cooc.data.splits import FOLDS, stable_folds
from keras_cooc.distribute.devices import ALONE, Devices
from keras_cooc.errors import DataError
from keras_cooc.system.storage import staged, writable_cache
from keras_cooc.system.text import count, visible

logger = logging.getLogger(__name__)

NOTES_FILE = "notes.txt"


@dataclass
class Partition:
    """The readable photos of a data set, by the part that they play.

    Attributes:
        name: The data set's.
        train: For training, validation and calibration.
        enrol: For the final classes, under a protocol that keeps those apart from `train`.
        test: For the figures alone.
        official: Whether the data's own split chose `test`.
        left_out: How many photos that could have been scored are not.
        unreadable: A sentence for each photo that cannot be read.
        notes: What else the user should know.
        root: The folder from which those give paths.
        lists: The notes that leave things off, in full.
    """

    name: str
    train: list[Example] = field(default_factory=list)
    enrol: list[Example] = field(default_factory=list)
    test: list[Example] = field(default_factory=list)
    official: bool = False
    left_out: int = 0
    unreadable: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    root: Path | None = None
    lists: list[str] = field(default_factory=list)

    def note(self, *notes: str) -> None:
        """Warn, and keep the warnings for the report."""
        for note in notes:
            self.notes.append(self.say(logging.WARNING, note))

    def say(self, level: int, note: str) -> str:
        """Log a note with short paths, and return that. Its full list goes to a file."""
        prefix = f"{self.root}{os.sep}" if self.root and self.root.parts else None
        short, full = (
            re.sub(rf"(?<!\S){re.escape(prefix)}", "", text) if prefix else str(text)
            for text in (note, in_full(note))
        )
        where = ""
        if full != short:
            self.lists.append(full)
            with suppress(OSError):
                where = (
                    f" All are listed in {self.write_lists(writable_cache('notes', self.name))}."
                )
        logger.log(level, "%s%s", short, where)
        return short

    def write_lists(self, folder: Path) -> Path:
        """Write the full lists into a folder, and return their file."""
        with staged(folder / NOTES_FILE) as draft:
            lines = "\n\n".join(self.lists).split("\n")
            draft.write_text("".join(f"{visible(line)}\n" for line in lines), encoding="utf-8")
        return folder / NOTES_FILE

    def keep_tests_of(self, classes: Collection[str]) -> None:
        """Leave out the test photos of other classes, and say so."""
        strangers = sorted({example.label for example in self.test} - set(classes))
        if strangers:
            known = [example for example in self.test if example.label not in strangers]
            if not known:
                raise DataError(
                    f"No class of the photos to score ({name_some(strangers)}) is one of the "
                    f"model's ({name_some(sorted(classes))}). Classes are matched by name."
                )
            self.note(
                f"Left out of the figures: {len(self.test) - len(known)} photos of classes that "
                f"the model does not have ({name_some(strangers)})."
            )
            self.left_out += len(self.test) - len(known)
            self.test = known

    def join_copies(self, links: Links) -> None:
        """Put the training photos at each pair of positions into one group, and say so."""
        groups = [photo.group or photo.digest for photo in self.train]
        links = [(a, b) for a, b in links if groups[a] != groups[b]]
        self.train = inspection.regrouped(self.train, links)
        self.note(*inspection.describe(inspection.linked(self.train, links), "with edits"))

    def hold_out_a_fold(self, seed: int) -> None:
        """Move about a fifth of the training photos to `test`, but no class's last ones."""
        folds, held = stable_folds(self.train, FOLDS, seed), set()
        for fold in range(FOLDS):
            inside = set(itertools.compress(self.train, folds == fold))
            trained = {photo.label for photo in self.train if photo not in inside}
            needed = {photo.group for photo in inside if photo.label not in trained} - {None}
            if held := {p for p in inside if p.label in trained and p.group not in needed}:
                break
        self.test = [photo for photo in self.train if photo in held]
        self.train = [photo for photo in self.train if photo not in held]


def for_fit(listing: Listing, devices: Devices = ALONE) -> Partition:
    """Test on the data's test photos, or else on its validation photos, if it has any."""
    partition, listing = _survey(listing, devices)
    scored = _scored_split(listing)
    partition.enrol = list(listing.split("enrol"))
    partition.train = [e for e in listing.examples if e.split not in ("enrol", scored)]
    if not partition.train:
        raise DataError(f"{listing.name} has only {scored} photos, and none to train on.")
    if all(example.split == "val" for example in partition.train):
        partition.train = [replace(example, split="train") for example in partition.train]
    if len(classes := {e.label for e in partition.train}) < 2:
        raise DataError(
            f"{listing.name} has training photos of one class only ({classes.pop()}). Telling "
            "classes apart takes at least two, each in a folder or under a label of its own."
        )
    # The same photos then give the same model, however they are named or listed.
    partition.train.sort(key=lambda example: (example.label, example.key))
    partition.test = list(listing.split(scored))
    partition.official = bool(partition.test)
    partition.keep_tests_of({e.label for e in partition.enrol or partition.train})
    _describe_classes(partition.enrol or partition.train)
    _describe_splits(partition)
    return partition


def for_evaluation(listing: Listing, classes: list[str]) -> Partition:
    """Take the photos that `for_fit` would test on; without a split, all."""
    given = listing.split(_scored_split(listing))
    partition, listing = _survey(replace(listing, examples=given or listing.examples))
    partition.test, partition.official = list(listing.examples), bool(given)
    partition.keep_tests_of(classes)
    return partition


def for_enrolment(listing: Listing, classes: list[str]) -> Partition:
    """Take the photos that `for_fit` would not test on."""
    scored = _scored_split(listing)
    chosen = listing.split("enrol") or tuple(e for e in listing.examples if e.split != scored)
    if not chosen:
        raise DataError(f"{listing.name} has only {scored} photos, and none to enrol.")
    known = {spelling(name): name for name in classes}
    for label in sorted({example.label for example in chosen} - set(classes)):
        if alike := known.get(spelling(label)):
            raise DataError(
                f"{label!r} would become a class beside the model's {alike!r}. Spell it "
                f"{alike!r} if it is that class, and less alike if it is not."
            )
    partition, listing = _survey(replace(listing, examples=chosen))
    partition.enrol = list(listing.examples)
    _describe_classes(partition.enrol)
    return partition


def _describe_classes(photos: list[Example]) -> None:
    sizes = [
        f"{name} ({size:,})" for name, size in sorted(Counter(e.label for e in photos).items())
    ]
    shown = sizes if len(sizes) <= 12 else [*sizes[:5], "…", *sizes[-5:]]
    logger.info("%s, with their photos: %s", count(len(sizes), "class"), "; ".join(shown))


def _describe_splits(photos: Partition) -> None:
    validation = sum(photo.split == "val" for photo in photos.train)
    text = f"{count(len(photos.train) + len(photos.enrol), 'photo')} to learn from"
    if validation:
        text += f" ({validation:,} of them in the validation split)"
    if photos.test:
        text += f", and {len(photos.test):,} to test on, from the {photos.test[0].split} split"
    else:
        text += ". There is no test split, so photos are held out to measure the accuracy"
    logger.info("%s.", text)


def _scored_split(listing: Listing) -> str:
    return "val" if listing.split("val") and not listing.split("test") else "test"


def _survey(listing: Listing, devices: Devices = ALONE) -> tuple[Partition, Listing]:
    partition = Partition(listing.name, root=listing.root)
    if listing.note:
        partition.say(logging.INFO, listing.note)
    found = data.survey(listing, devices)
    partition.unreadable = [reason for _, reason in found.unreadable]
    if reasons := [
        reason.removeprefix("Cannot read ").rstrip(".") for reason in partition.unreadable
    ]:
        partition.say(logging.WARNING, Note.of("Skipped, as unreadable", reasons))
    partition.note(*found.notes)
    return partition, found.listing
