"""Adding photos and classes to a classifier, and keeping its probabilities and flags true."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np

from keras_cooc.data import Example, folds, inspection, twins
from keras_cooc.data.notes import Note
from keras_cooc.data.partition import Partition
from keras_cooc.data.splits import FOLDS
from keras_cooc.distribute.devices import Arrays
from keras_cooc.errors import DataError
from keras_cooc.heads import calibration, combined
from keras_cooc.heads.readout import Readout, call_with
from keras_cooc.heads.wccn import exemplar_rows
from keras_cooc.methods import Method, method_of
from keras_cooc.model.classifier import Classifier
from keras_cooc.model.memory import UNKNOWN, Memory
from keras_cooc.settings import Settings, used_options
from keras_cooc.system.parallel import unbatched
from keras_cooc.system.text import count

logger = logging.getLogger(__name__)

_FEWEST_ROWS = 5
_REFIT = "to relabel, mend the training data and fit again"


def enroll(model: Classifier, photos: Partition) -> Classifier:
    """Return a classifier that has learned `photos.enrol` too."""
    settings, memory = model.record.settings, model.memory
    method = method_of(settings)
    examples, moves = _not_learned(model, photos)
    nothing_new = DataError(f"The model has learned from every photo of {photos.name} already.")
    if not examples:
        raise nothing_new
    names = {"scores", *method.ENROLS_FROM, *model.readout.scorer.input}
    outputs, vectors, copies = model.recall(examples, sorted(names))
    rows = _without_contradictions(model, photos, examples, outputs["scores"], copies, moves)
    if not len(rows):
        raise nothing_new
    outputs, vectors = {name: x[rows] for name, x in outputs.items()}, vectors[rows]
    examples, copies = [examples[row] for row in rows], copies[rows]
    moves = {int(np.searchsorted(rows, row)): old for row, old in moves.items()}

    if "head" in used_options(settings) and (old := settings.training.head) != "cosine":
        logger.warning("A %s head cannot take new classes, so a cosine head replaces it.", old)
        settings = replace(settings, training=replace(settings.training, head="cosine"))
        memory = replace(memory, held=np.full_like(memory.held, np.nan))

    links = twins.find(twins.Fingerprints(twins.outlines_of(examples), vectors))
    examples = inspection.regrouped(examples, links)
    former = {row: model.classes[memory.labels[old]] for row, old in moves.items()}
    try:
        if former and settings.training.augment:
            raise NotImplementedError("it has learned their mirror images too")
        readout, held = _add(method, model.readout, outputs, examples, former)
    except NotImplementedError as error:
        heading = f"This model cannot relabel photos, as {error} ({_REFIT})"
        raise DataError(Note.of(heading, _named(examples, former))) from None
    if former:
        photos.note(Note.of("Relabelled", _named(examples, former)))

    memory = _carried_over(memory, model.readout, readout)
    # Without earlier scores, the new photos' can speak for the model only if they are most of it.
    mostly_new = 2 * len(model.classes) <= len(readout.classes)
    representative = memory.scored.any() or mostly_new
    held[copies != UNKNOWN] = np.nan  # the model knew those pictures all along
    kept = np.setdiff1d(np.arange(len(memory.digests)), list(moves.values()))
    memory = memory.take(kept).join(Memory.of(examples, readout.classes, vectors, held))
    # The figures of the fit say nothing about the new classes.
    record = replace(model.record, settings=settings, figures={})
    if representative:
        # A few earlier classes, which were easy among themselves, must not outweigh many new ones.
        usual = int(np.median(np.bincount(memory.labels[memory.labels != UNKNOWN])))
        most = max(usual, _FEWEST_ROWS) if mostly_new else len(memory.labels)
        readout = _recalibrated(readout, memory, settings, most)
    readout = replace(readout, familiarity=memory.familiarity(model.backbone))
    return Classifier(model.backbone, readout, record, memory)


def _add(
    method: Method,
    readout: Readout,
    outputs: Arrays,
    examples: list[Example],
    former: dict[int, str],
) -> tuple[Readout, np.ndarray]:
    """Return the readout with the photos added, and their scores when they were held out of it."""
    labels = np.array([example.label for example in examples], object)

    def with_rows(rows: np.ndarray) -> Readout:
        photos = unbatched({name: outputs[name][rows] for name in method.ENROLS_FROM})
        moved = [(int(np.searchsorted(rows, row)), name) for row, name in former.items()]
        return method.enroll(readout, photos, labels[rows].tolist(), moved)

    larger, everything = with_rows(np.arange(len(examples))), np.arange(len(examples))
    held = np.full((len(examples), len(larger.classes)), np.nan, np.float32)
    fold_of = folds(examples, FOLDS)
    for fold in range(FOLDS):
        staying = (fold_of != fold) | np.isin(everything, list(former))
        known = {*readout.classes} - {*former.values()} | {*labels[staying]}
        staying |= [label not in known for label in labels]
        if staying.any() and not staying.all():
            scorer = with_rows(everything[staying]).scorer
            held[~staying] = call_with(scorer, {n: outputs[n][~staying] for n in scorer.input})
    return larger, held


def _responses(readout: Readout) -> np.ndarray:
    """Return the scores (classes, classes) of each class's mean, as shares of its own score."""
    if "embedding" not in readout.scorer.input:  # no class's offset depends on another's
        return np.eye(len(readout.classes), dtype=np.float32)
    scores = readout.scorer({"embedding": combined.class_means(readout)}).numpy()
    return scores / scores.diagonal()[:, None].clip(1e-6)


def _own_scores(held: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return held[np.arange(len(labels)), labels].clip(0)[:, None]


def _carried_over(memory: Memory, before: Readout, after: Readout) -> Memory:
    """Return the memory in terms of the new classes.

    The earlier photos are gone. But if the centre has moved, a photo's scores change as those of
    its class's mean do, in proportion to its own score.
    """
    moved = memory.among(before.classes, after.classes)
    rows = np.flatnonzero(moved.scored)
    if len(rows):
        labels, staying = moved.labels[rows], np.isin(after.classes, before.classes)
        old = np.flatnonzero(np.isin(before.classes, after.classes))
        change = _responses(after)
        change[np.ix_(staying, staying)] -= _responses(before)[np.ix_(old, old)]
        moved.held[rows] += _own_scores(moved.held[rows], labels) * change[labels]
    return moved


def _recalibrated(readout: Readout, memory: Memory, settings: Settings, most: int) -> Readout:
    """Calibrate on earlier and new held-out scores, at `most` of a class, if there are enough."""
    if not memory.scored.any():
        return readout
    rows = np.flatnonzero(memory.scored)[exemplar_rows(memory.labels[memory.scored], most)]
    held, labels = memory.held[rows], memory.labels[rows]
    # For a later class, an earlier photo again follows its class's mean.
    held = np.where(np.isnan(held), _own_scores(held, labels) * _responses(readout)[labels], held)
    decision = calibration.calibrate(held, labels, held, settings.target_accuracy)
    return readout if decision.threshold is None else replace(readout, decision=decision)


def _not_learned(model: Classifier, photos: Partition) -> tuple[list[Example], dict[int, int]]:
    """Return the photos that their class lacks; and for each that is relabelled, its memory."""
    rows, given = defaultdict(list), defaultdict(set)
    for row, (digest, label) in enumerate(
        zip(model.memory.digests, model.memory.labels, strict=True)
    ):
        if label != UNKNOWN:
            rows[digest].append((row, model.classes[label]))
    for photo in photos.enrol:
        given[photo.digest].add(photo.label)

    examples: list[Example] = []
    moves: dict[int, int] = {}
    passed = 0
    for photo in photos.enrol:
        earlier = rows.get(str(photo.digest), [])
        wrong = [row for row, name in earlier if name not in given[photo.digest]]
        for row in set(wrong) - set(moves.values()):
            moves[len(examples)] = row
            examples.append(photo)
        if not wrong and photo.label in {name for _, name in earlier}:
            passed += 1
        elif not wrong:
            examples.append(photo)
    if passed and examples:
        photos.note(f"Passed over {count(passed, 'photo')} that the model has learned already.")
    return examples, moves


def _without_contradictions(
    model: Classifier,
    photos: Partition,
    examples: list[Example],
    scores: np.ndarray,
    copies: np.ndarray,
    moves: dict[int, int],
) -> np.ndarray:
    """Return the rows to enrol. A copy of a learned photo cannot take that one out of its class."""
    rows, refused = [], {}
    for row, (example, copy) in enumerate(zip(examples, copies, strict=True)):
        if copy == UNKNOWN or row in moves:
            rows.append(row)
            continue
        label = model.memory.labels[copy]
        name = model.classes[scores[row].argmax() if label == UNKNOWN else label]
        if name != example.label:
            refused[row] = name
        elif example.digest not in model.learned:
            rows.append(row)
    if refused:
        heading = f"Not enrolled, as the same picture was learned under another label ({_REFIT})"
        if not rows:
            raise DataError(Note.of(heading, _named(examples, refused)))
        photos.note(Note.of(heading, _named(examples, refused)))
    return np.array(rows, int)


def _named(examples: list[Example], former: dict[int, str]) -> list[str]:
    return [f"{examples[row].path} (learned as {name})" for row, name in former.items()]
