"""The report: one HTML page that needs no other file, no script and no network."""

import base64
import functools
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from keras_cooc import pixels
from keras_cooc.data import Example
from keras_cooc.errors import CoocError, PhotoError
from keras_cooc.evaluation.metrics import Evaluation
from keras_cooc.model.classifier import Classifier
from keras_cooc.reports import charts, drawing
from keras_cooc.reports.evidence import PairWeights, can_explain
from keras_cooc.reports.explanations import examine
from keras_cooc.settings import flatten
from keras_cooc.system.storage import require_writable, staged, writing
from keras_cooc.system.text import count

REPORT_FILE = "report.html"
CONFUSIONS, MISTAKES, EXPLANATIONS = 6, 12, 4

_THUMBNAIL = (240, 240)
# The template writes this near its top, so that a report can be told from a user's own file.
_MARK = '<meta name="generator" content="keras-cooc">'


@dataclass(frozen=True)
class _Answer:
    """A scored photo, as the page shows it."""

    example: Example
    said: str
    probability: float

    @property
    def right(self) -> bool:
        return self.said == self.example.label


def require_replaceable(path: str | os.PathLike[str]) -> Path:
    """Return `path` if a report can be written there and destroy nothing but an earlier report."""
    file = Path(path).expanduser()
    with writing(file):
        if file.exists():
            with file.open("rb") as stream:
                start = stream.read(512)
            if start and _MARK.encode() not in start:
                raise CoocError(f"{file} exists and is not a report. Choose another name.")
    require_writable(file)
    return file


def write(
    file: Path, model: Classifier, evaluation: Evaluation | None, data: str, linear: float | None
) -> None:
    """Write the report, whole or not at all.

    Args:
        file: Where to.
        model: The classifier.
        evaluation: Its answers; None if there were no photos to score it on.
        data: The name of the photos.
        linear: The accuracy of a linear head on those very photos, if it is known.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_cooc.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": "{:.1%}".format, "counted": count}
    text = environment.get_template(REPORT_FILE).render(
        model=model,
        evaluation=evaluation,
        data=data,
        linear=linear,
        settings=flatten(model.record.settings),
        curves=charts.training_curves(model.record.history),
        **(_results(model, evaluation) if evaluation else {}),
    )
    with writing(file), staged(file) as draft:
        # A file's name need not be valid Unicode.
        draft.write_text(text, encoding="utf-8", errors="replace")


def _results(model: Classifier, evaluation: Evaluation) -> dict[str, Any]:
    answers = [
        _Answer(example, evaluation.classes[said], float(row[said]))
        for example, said, row in zip(
            evaluation.examples, evaluation.predicted, evaluation.probabilities, strict=True
        )
    ]
    answers.sort(key=lambda answer: -answer.probability)
    mistakes = [answer for answer in answers if not answer.right]
    flagged, right = evaluation.doubtful, evaluation.ranks == 1
    return {
        "classes": _class_rows(evaluation),
        "confusions": _confusions(evaluation, answers),
        "mistakes": mistakes[:MISTAKES],
        "wrong": len(mistakes),
        "flagged": right[flagged],
        "unflagged": right[~flagged],
        "rank_curve": charts.rank_curve(evaluation),
        "calibration": charts.calibration(evaluation),
        "explanations": _explanations(model, answers),
        "thumbnail": functools.cache(_thumbnail),
    }


def _class_rows(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return the table's rows, weakest class first."""
    rivals = {
        true: (said, times) for (true, said), times in reversed(evaluation.confusions.most_common())
    }
    rows = [
        {"name": name, "right": right, "photos": photos, "rival": rivals.get(name)}
        for name, (right, photos) in evaluation.per_class.items()
    ]
    return sorted(rows, key=lambda row: (row["right"] / row["photos"], -row["photos"]))


def _confusions(evaluation: Evaluation, answers: list[_Answer]) -> list[list[dict[str, Any]]]:
    """Return the two sides of each of the most confused pairs of classes."""

    def side(name: str, other: str) -> dict[str, Any]:
        own = [answer for answer in answers if answer.example.label == name]
        mistaken = [answer for answer in own if answer.said == other]
        right = [answer for answer in own if answer.right]
        shown = (mistaken[:1] + right[:1] + mistaken[1:] + right[1:])[:2]
        return {"name": name, "mistaken": len(mistaken), "photos": len(own), "shown": shown}

    return [[side(a, b), side(b, a)] for a, b in evaluation.most_confused(CONFUSIONS)]


def _explanations(model: Classifier, answers: list[_Answer]) -> list[dict[str, Any]]:
    """Explain the surest right answers of a few classes, and the surest mistake."""
    if not can_explain(model):
        return []
    surest = {answer.said: answer for answer in reversed(answers) if answer.right}
    mistake = [answer for answer in answers if not answer.right][:1]
    # Classes that sort far apart tend to look least alike.
    spread = np.linspace(0, len(surest) - 1, min(len(surest), EXPLANATIONS - len(mistake)))
    chosen = [surest[sorted(surest)[round(at)]] for at in spread] + mistake

    pair_weights, explanations = PairWeights(model), []
    labels = [model.classes.index(answer.said) for answer in chosen]
    examined = examine(pair_weights, [answer.example for answer in chosen], labels)
    for answer, found in zip(chosen, examined, strict=True):
        if isinstance(found, PhotoError):
            continue
        canvas, evidence = found
        whole, close = canvas.fitted(_THUMBNAIL), canvas.fitted(_THUMBNAIL, evidence.window)
        for pair in evidence.strongest(1):
            panels = [whole.outline(evidence.window), *(close.overlay(pair, n) for n in (0, 1))]
            explanations.append(
                {
                    "answer": answer,
                    "pair": pair,
                    "maps": pair_weights.describe(pair),
                    "offset": drawing.describe_offset(pair),
                    "panels": [_embedded(panel) for panel in panels],
                }
            )
    return explanations


def _thumbnail(example: Example) -> str | None:
    try:
        image = Image.fromarray(pixels.read(example, min(_THUMBNAIL)))
    except PhotoError:  # it has changed since it was scored, which should not cost the report
        return None
    image.thumbnail(_THUMBNAIL)
    return _embedded(image)


def _embedded(image: Image.Image) -> str:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getbuffer()).decode()}"
