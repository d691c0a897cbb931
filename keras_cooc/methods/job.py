"""What every method is given, and what it returns."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_cooc.backbones import Backbone
from keras_cooc.data.splits import FOLDS, hold_out, stable_folds
from keras_cooc.features.extraction import Features
from keras_cooc.heads.calibration import HeldOut, scored
from keras_cooc.heads.readout import Readout
from keras_cooc.settings import Settings

VALIDATION_SHARE = 0.15

Choice = dict[str, Any]


def choice(name: str, used: bool, finding: str) -> Choice:
    """Say what was found of one part that a fit could use, as a row of `Record.choices`."""
    return {"name": name, "used": used, "finding": finding}


@dataclass(frozen=True)
class Job:
    """One fit. No test photo is in it.

    Attributes:
        settings: What to fit.
        backbone: The frozen network.
        features: Those of the training and validation photos, mirror images included.
        checkpoints: A folder that only this very job uses, and finds again after a crash.
        enrolment: If given, the final classes are those of these photos alone, and `features`
            serves only to learn what all classes share.
        folds: How many a cross-validation has.
    """

    settings: Settings
    backbone: Backbone
    features: Features
    checkpoints: Path
    enrolment: Features | None = None
    folds: int = FOLDS

    @cached_property
    def validation(self) -> np.ndarray:
        """Whether each row is for validation: by the data's own split, or else by a seeded one."""
        photos = list(dict.fromkeys(self.features.examples))
        held = {photo for photo in photos if photo.split == "val"}
        held = held or set(hold_out(photos, VALIDATION_SHARE, self.settings.seed)[1])
        return np.array([example in held for example in self.features.examples])

    def held_out(self, cross_validate: bool) -> HeldOut:
        """Return the splits on which to choose settings and calibrate.

        Cross-validation uses every photo, but is fair only to what has not yet learned from the
        labels; otherwise there is one pair, split by `validation`. A photo and its mirror image
        are on the same side. Only photos of classes that are left to learn from are scored, and
        only if two such classes are left.
        """
        if cross_validate:
            photos = list(dict.fromkeys(self.features.examples))
            fold_of = dict(
                zip(photos, stable_folds(photos, self.folds, self.settings.seed), strict=True)
            )
            rows = np.array([fold_of[example] for example in self.features.examples])
            masks = [rows == fold for fold in range(self.folds)]
        else:
            masks = [self.validation]
        labels = self.features.labels
        plain = np.array([not sample.mirrored for sample in self.features.samples])
        pairs = [
            (np.flatnonzero(~held), np.flatnonzero(held & plain & np.isin(labels, labels[~held])))
            for held in masks
        ]
        return [(train, score) for train, score in pairs if len(score) and np.ptp(labels[train])]

    def in_order(self, scores: np.ndarray, held_out: HeldOut) -> np.ndarray:
        """Return the scores of the rows that were held out, as `Result.held` has them."""
        if self.enrolment is not None:  # whose classes are not those that were scored
            return np.full((len(self.features), len(self.enrolment.classes)), np.nan, np.float32)
        held = np.full((len(self.features), scores.shape[1]), np.nan, np.float32)
        held[scored(np.arange(len(held)), held_out)] = scores
        return held


@dataclass(frozen=True)
class Result:
    """What a method has trained.

    Attributes:
        readout: All that follows the backbone.
        settings: The job's; where the method chose among several values, with the one it kept.
        held: For each of the job's features, its scores when it was held out; NaN if it never was.
        history: A row for each epoch of gradient descent.
        choices: What the method tried, and what each part was worth.
    """

    readout: Readout
    settings: Settings
    held: np.ndarray
    history: list[dict[str, Any]] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
