"""A folder of photos, labelled by its subfolders or by a table that lies in it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from keras_cooc.data import tree
from keras_cooc.data.cells import TABLE_SUFFIXES, NoPhotos
from keras_cooc.data.files import is_photo, walk
from keras_cooc.data.listing import Example, Listing, split_in
from keras_cooc.data.notes import Note, findings, name_some
from keras_cooc.data.table import Table, read_table
from keras_cooc.errors import DataError

# A folder with more holds something else, such as a file of boxes for each photo.
_MOST_TABLES = 12
_TABLE_DEPTH = 3


def load_folder(
    root: Path,
    class_depth: int | None = None,
    label_column: Sequence[str] = (),
    known: Collection[str] = (),
) -> Listing:
    """List a folder's photos. `known` classes, as of a model, settle what is otherwise open."""
    photos: list[Path] = []
    others: list[Path] = []
    for path in walk(root):
        (photos if is_photo(path) else others).append(path)
    if not photos:
        raise DataError(f"There are no photos in {root}.")

    folder, refusal = tree.Folder.of(root, photos), None
    try:
        labels = tree.at_depth(folder, class_depth) if class_depth else tree.by_shape(folder, known)
    except DataError as error:
        labels, refusal = {}, error
    if not class_depth and (listed := _by_tables(root, photos, others, labels, label_column)):
        return listed
    if label_column:
        raise DataError(f"--label-column needs a table that lists the photos, and {root} has none.")
    if not labels:
        raise refusal or DataError(
            f"The photos in {root} have no class. Put each class's photos in a folder of its own, "
            "or list them in a table of paths and labels."
        )

    loose = [photo.relative_to(root) for photo in photos if photo not in labels]
    note = findings(
        {
            "Passed over, as in no folder of a training class": loose,
            "Passed over, as not photos by their names": [x.relative_to(root) for x in others],
        }
    )
    examples = (Example(photo, *labels[photo]) for photo in photos if photo in labels)
    return Listing(root.resolve().name, tuple(examples), note, root)


def _by_tables(
    root: Path,
    photos: list[Path],
    files: list[Path],
    labels: tree.Labels,
    label_column: Sequence[str],
) -> Listing | None:
    """Return what the tables in a folder say, if they and not its subfolders label the photos."""
    by_folders = len({label for label, _ in labels.values()}) > 1
    sizes = Counter(photo.parent for photo in photos)
    holding = {above for folder in sizes for above in (folder, *folder.parents)}
    tables, complaints = {}, []
    for file in _candidates(root, files):
        if by_folders and file.parent in sizes.keys() - {root} and not split_in(file.parent.name):
            continue  # it lies in a class, and says something else about that one's photos
        try:
            table = read_table(file, file.parent if file.parent in holding else root, label_column)
        except NoPhotos:
            continue
        except DataError as error:
            complaints.append(error)
            continue
        listed = {example.path for example in table.listing.examples}.intersection(photos)
        beside = sum(sizes[folder] for folder in {photo.parent for photo in listed})
        covers = 2 * len(listed) >= min(beside, len(photos) / 2) and len(table.listing.classes) > 1
        if covers and (label_column or not by_folders or _overrules(file, table, labels)):
            tables[file] = table.listing

    if tables:
        return _joined(root, tables, photos)
    # If the folders are no classes either, what is wrong with a table is what needs saying.
    only_splits = all(split_in(label) for label, _ in labels.values())
    if complaints and (label_column or only_splits or not by_folders):
        raise complaints[0]
    return None


def _candidates(root: Path, files: list[Path]) -> list[Path]:
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    beside = Counter(file.parent for file in tables)
    depth = len(root.parts) + _TABLE_DEPTH
    return [x for x in tables if beside[x.parent] <= _MOST_TABLES and len(x.parts) <= depth]


def _overrules(file: Path, table: Table, labels: tree.Labels) -> bool:
    """Whether a table's labels replace those of class folders. If that is open, ask."""
    examples = table.listing.examples
    pairs = {(labels[x.path][0], x.label) for x in examples if x.path in labels}
    folders, names = (sorted({pair[side] for pair in pairs}) for side in (0, 1))
    if len(pairs) == len(folders) == len(names):
        return False
    if all(map(split_in, folders)):
        return True
    if table.is_named or (len(folders) == 1 and 2 * len(names) <= len(examples)):
        raise DataError(
            f"{file} gives the photos other classes ({name_some(names)}) than their folders do "
            f"({name_some(folders)}). Give the table as the data, or choose the folders with "
            "--class-depth."
        )
    return False


def _joined(root: Path, tables: dict[Path, Listing], photos: list[Path]) -> Listing:
    """Return one table's photos, or those of a table for each split."""
    roles = {file: split_in(file.stem) or split_in(file.parent.name) for file in tables}
    chosen = [file for file in tables if roles[file]] if len(tables) > 1 else list(tables)
    splits = [roles[file] for file in chosen]
    if len(tables) > 1 and ("train" not in splits or len(set(splits)) < len(splits)):
        names = name_some([file.relative_to(root) for file in tables])
        raise DataError(
            f"Several tables in {root} label its photos: {names}. Give one as the data."
        )

    examples = [
        replace(example, split=example.split or (roles[file] if len(chosen) > 1 else None))
        for file in chosen
        for example in tables[file].examples
    ]
    listed = {example.path for example in examples}
    note = findings(
        {
            "The labels are from": [file.relative_to(root) for file in chosen],
            "Passed over, as not listed": [x.relative_to(root) for x in photos if x not in listed],
        }
    )
    note = Note.joined([note, *(tables[file].note for file in chosen)])
    return Listing(root.resolve().name, tuple(examples), note, root)
