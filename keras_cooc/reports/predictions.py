"""A table of what a fit answered for each photo that it scored."""

import csv
from pathlib import Path

from keras_cooc.data.splits import REPORTED_FOLDS, stable_folds
from keras_cooc.evaluation.metrics import Evaluation
from keras_cooc.system.storage import staged, writing
from keras_cooc.system.text import cell

PREDICTIONS_FILE = "predictions.csv"
_COLUMNS = ("path", "label", "predicted", "probability", "doubtful", "reason", "group", "fold")


def write(file: Path, evaluation: Evaluation, seed: int) -> None:
    """Write the table, whole or not at all. A photo in no group is one of its own."""
    examples = evaluation.examples
    folds = stable_folds(examples, REPORTED_FOLDS, seed) + 1
    answers = zip(examples, evaluation.probabilities, evaluation.reasons, folds, strict=True)
    with writing(file), staged(file) as draft, draft.open("w", encoding="utf-8", newline="") as out:
        table = csv.writer(out)
        table.writerow(_COLUMNS)
        for example, probabilities, reason, fold in sorted(answers, key=lambda x: x[0].path):
            row = [example.path, example.label, evaluation.classes[probabilities.argmax()]]
            row += [f"{probabilities.max():.6f}", str(bool(reason)).lower(), reason or ""]
            row += [
                example.group or str(example.digest)[:16],
                fold if evaluation.cross_validated else "",
            ]
            table.writerow(map(cell, row))
