"""Deciding which photos a model learns from, and which it is scored on."""

import logging
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from keras_cooc import data
from keras_cooc.data import Example, Listing
from keras_cooc.data.listing import name_some
from keras_cooc.distribute.devices import ALONE, Devices
from keras_cooc.errors import DataError

logger = logging.getLogger(__name__)

Data = str | os.PathLike[str] | Listing

TEST_SHARE = 0.2


@dataclass
class Partition:
    """The readable photos of a data set, by the part that they play.

    Attributes:
        name: The data set's.
        train: For training, validation and calibration.
        enrol: For the final classes, under a protocol that keeps those apart from `train`.
        test: For the figures alone.
        unreadable: A sentence for each photo that cannot be read.
        notes: What else the user should know.
    """

    name: str
    train: list[Example] = field(default_factory=list)
    enrol: list[Example] = field(default_factory=list)
    test: list[Example] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        logger.warning("%s", text)
        self.notes.append(text)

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
            self.test = known


def listing_of(source: Data, data_dir: str | os.PathLike[str] | None, seed: int) -> Listing:
    """Return the listing that `source` names, or is."""
    listing = source if isinstance(source, Listing) else data.load(source, data_dir, seed)
    if listing.note:
        logger.info("%s", listing.note)
    return listing


def for_fit(listing: Listing, seed: int, devices: Devices = ALONE) -> Partition:
    """Test on the data's test photos, or else its validation photos, or else a seeded fifth."""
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
    if listing.split(scored):
        partition.test = list(listing.split(scored))
    else:
        partition.train, partition.test = map(
            list, data.hold_out(partition.train, TEST_SHARE, seed)
        )
    partition.keep_tests_of({e.label for e in partition.enrol or partition.train})
    return partition


def for_evaluation(listing: Listing, classes: list[str], learned: Collection[str]) -> Partition:
    """Take the photos that `for_fit` would test on; without a split, all that are new."""
    given = listing.split(_scored_split(listing))
    partition, listing = _survey(replace(listing, examples=given or listing.examples))
    partition.test = list(listing.examples)
    groups = {e.group for e in partition.test if e.digest in learned} - {None}
    seen = {e for e in partition.test if e.digest in learned or e.group in groups}
    if seen and not given and len(seen) < len(partition.test):
        partition.test = [e for e in partition.test if e not in seen]
        partition.note(
            f"Left out of the figures: {len(seen)} photos that the model learned from, or alike."
        )
    elif seen:
        partition.note(f"The model learned from {len(seen)} of these photos, which flatters it.")
    partition.keep_tests_of(classes)
    return partition


def for_enrolment(listing: Listing, classes: list[str], learned: Collection[str]) -> Partition:
    """Take the photos that `for_fit` would not test on, less those that their class has already."""
    scored = _scored_split(listing)
    chosen = listing.split("enrol") or tuple(e for e in listing.examples if e.split != scored)
    if not chosen:
        raise DataError(f"{listing.name} has only {scored} photos, and none to enrol.")
    partition, listing = _survey(replace(listing, examples=chosen))
    partition.enrol = [
        e for e in listing.examples if e.digest not in learned or e.label not in classes
    ]
    if not partition.enrol:
        raise DataError(f"The model has learned from every photo of {listing.name} already.")
    if known := len(listing.examples) - len(partition.enrol):
        partition.note(f"Passed over {known} photos that the model has learned from already.")
    return partition


def _scored_split(listing: Listing) -> str:
    return "val" if listing.split("val") and not listing.split("test") else "test"


def _survey(listing: Listing, devices: Devices = ALONE) -> tuple[Partition, Listing]:
    found = data.survey(listing, devices)
    partition = Partition(listing.name, unreadable=[reason for _, reason in found.unreadable])
    for reason in partition.unreadable:
        logger.warning("%s Skipped.", reason)
    for note in found.notes:
        partition.note(note)
    return partition, found.listing
