"""The QUT fish set (Anantharajah et al. 2014), whose test classes are enrolled from one photo.

"train" examples teach the background model, "enrol" examples define other classes, and "test"
examples are of those enrolled classes.
"""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_cooc.data.datasets.index import find_index, read_index
from keras_cooc.data.files import is_photo, walk
from keras_cooc.data.listing import Example, Listing
from keras_cooc.data.notes import name_some
from keras_cooc.errors import DataError

_ENROL_CONDITION = {"1a": "controlled", "1b": "insitu"}
_CONDITIONS = ("controlled", "insitu", "uncontrolled")
_PARTS = ("dev", "eval")


class _Row(NamedTuple):
    species: str
    condition: str
    stem: str


def load_fish(data_dir: Path, options: list[str], seed: int) -> Listing:
    """List one protocol ("1a" unless `options` says "1b") and part ("eval" unless "dev")."""
    protocol = next((option for option in options if option in _ENROL_CONDITION), "1a")
    part = next((option for option in options if option in _PARTS), "eval")
    if set(options) - {protocol, part}:
        raise DataError(f"Expected fish[:1a|:1b][:dev|:eval], got fish:{':'.join(options)}.")
    index = find_index(data_dir, "final_all_index.txt", "final_all.lst")
    rows = {row.stem: row for row in read_index(index, _row)}
    files = list(walk(data_dir))

    if lists := _find_lists(files, protocol, part):
        splits = {split: read_index(path, rows.__getitem__) for split, path in lists.items()}
        origin = "the data set's own lists"
    else:
        splits = _our_splits(list(rows.values()), protocol, part, seed)
        origin = f"a split of ours (seed {seed}), as the data set's own lists are not there"

    # The set comes with raw and cropped photos under the same names; the cropped ones win.
    photos = sorted(
        filter(is_photo, files), key=lambda path: "cropped" in path.relative_to(data_dir).parts
    )
    by_stem = {path.stem: path for path in photos}
    usual_folder = index.parent / "images" / "cropped"
    examples = [
        Example(by_stem.get(row.stem, usual_folder / f"{row.stem}.png"), row.species, split)
        for split, members in splits.items()
        for row in members
    ]
    note = f"QUT fish, protocol {protocol}, {part} part, by {origin}."
    return Listing(f"fish-{protocol}-{part}", tuple(examples), note)


def _row(line: str) -> _Row:
    _, species, condition, stem, *_ = line.split("=")
    return _Row(species, condition, stem)


def _find_lists(files: list[Path], protocol: str, part: str) -> dict[str, Path]:
    """Return the protocol's list for each split, or nothing if it has no lists at all."""
    by_name = {path.name: path for path in files}
    names = {
        "train": f"train_list_{protocol}.lst",
        "enrol": f"{part}_enrol_list_{protocol}.lst",
        "test": f"{part}_test_list_{protocol}.lst",
    }
    found = {split: by_name[name] for split, name in names.items() if name in by_name}
    missing = [name for name in names.values() if name not in by_name]
    if found and missing:
        raise DataError(f"There is {next(iter(found.values()))}, but no {name_some(missing)}.")
    return found


def _our_splits(rows: list[_Row], protocol: str, part: str, seed: int) -> dict[str, list[_Row]]:
    """Give dev and eval a third of the species each, and training the rest.

    As in the paper, the protocols share their test photos, so both enrolment photos are set aside.
    """
    rng = np.random.default_rng(seed)
    rows = [row for row in rows if row.condition in _CONDITIONS]
    by_species = defaultdict(list)
    for i in rng.permutation(len(rows)):
        by_species[rows[i].species].append(rows[i])
    enrolments = {}
    for species, members in sorted(by_species.items()):
        one_of = {row.condition: row for row in members}
        if len(members) > 2 and one_of.keys() >= set(_ENROL_CONDITION.values()):
            enrolments[species] = {name: one_of[kind] for name, kind in _ENROL_CONDITION.items()}

    share = min(len(by_species) // 3, len(enrolments) // 2)
    if not share:
        raise DataError(
            "Too few fish species have a controlled photo, an in-situ photo and a third to test on."
        )
    drawn = rng.permutation(list(enrolments))[: 2 * share].tolist()
    scored = sorted(drawn[_PARTS.index(part) :: 2])
    return {
        "train": [row for row in rows if row.species not in drawn],
        "enrol": [enrolments[species][protocol] for species in scored],
        "test": [
            row
            for row in rows
            if row.species in scored and row not in enrolments[row.species].values()
        ],
    }
