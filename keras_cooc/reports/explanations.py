"""The paper's pictures: one for each photo, and a sheet for each class."""

import difflib
import io
import itertools
import os
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from keras_cooc import pixels
from keras_cooc.data import Example, read_photo
from keras_cooc.data.notes import name_some
from keras_cooc.errors import PhotoError, SettingsError
from keras_cooc.model.classifier import Classifier
from keras_cooc.pixels import Photo
from keras_cooc.reports import drawing
from keras_cooc.reports.drawing import Canvas
from keras_cooc.reports.evidence import Evidence, Pair, PairWeights
from keras_cooc.system.storage import numbered, safe_name, writing

SHEET_PHOTOS = 6


@dataclass(frozen=True)
class Explanation:
    """Why one photo looks like a class.

    Attributes:
        path: The photo's file, or None for an array.
        label: The class that is explained.
        probability: That class's.
        doubtful: Whether `predict` would flag the photo as not sure.
        pairs: The pairs of maps that speak most for the class, strongest first.
        picture: The file in which they are drawn, if one was asked for.
        error: Why the photo could not be read, in which case there is no label and no pair.
    """

    path: str | None
    label: str | None = None
    probability: float = 0.0
    doubtful: bool = True
    pairs: list[Pair] = field(default_factory=list)
    picture: Path | None = None
    error: str | None = None


def explain(
    model: Classifier, photos: Sequence[Photo], out: Path | None, label: str | None, pairs: int
) -> list[Explanation]:
    """Explain each photo, as `keras_cooc.explain` describes."""
    pair_weights = PairWeights(model)
    if pairs < 1:
        raise SettingsError(f"pairs must be at least 1; got {pairs}.")
    chosen = None if label is None else _index(label, model.classes)
    album = None if out is None else _Album(out, pair_weights)

    explanations = []
    for photo, found in zip(
        photos, examine(pair_weights, photos, [chosen] * len(photos)), strict=True
    ):
        path = pixels.path_of(photo)
        if isinstance(found, PhotoError):
            explanations.append(Explanation(path, error=str(found)))
            continue
        canvas, evidence = found
        explanation = Explanation(
            path,
            model.classes[evidence.label],
            float(evidence.outputs["probabilities"][evidence.label]),
            bool(evidence.outputs["doubtful"]),
            evidence.strongest(pairs),
        )
        if album:
            picture = album.add(photo, explanation, canvas, evidence)
            explanation = replace(explanation, picture=picture)
        explanations.append(explanation)
    if album:
        album.write_sheets()
    return explanations


def examine(
    pair_weights: PairWeights, photos: Sequence[Photo], labels: Sequence[int | None]
) -> Iterator[tuple[Canvas, Evidence] | PhotoError]:
    """Yield each photo with the evidence for its label's class, or with None its likeliest."""
    results = pair_weights.model.run(photos, pair_weights.outputs)
    for photo, label, outputs in zip(photos, labels, results, strict=True):
        if isinstance(outputs, PhotoError):
            yield outputs
            continue
        try:
            canvas = _canvas(photo)
        except PhotoError as error:
            yield error
        else:
            index = int(outputs["probabilities"].argmax()) if label is None else label
            yield canvas, Evidence(pair_weights, outputs, index, canvas.frame)


def _canvas(photo: Photo) -> Canvas:
    source, box = (photo.path, photo.box) if isinstance(photo, Example) else (photo, None)
    image = Image.fromarray(read_photo(source, box=box))
    x, y = (max(0, int(edge)) for edge in box[:2]) if box else (0, 0)
    return Canvas(image, (x, y, x + image.width, y + image.height))


def _index(label: str, classes: list[str]) -> int:
    label = unicodedata.normalize("NFC", label)
    if label not in classes:
        near = difflib.get_close_matches(label, classes, n=1, cutoff=0.5)
        hint = f"Did you mean {near[0]!r}?" if near else f"It has {name_some(classes)}."
        raise SettingsError(f"The model has no class {label!r}. {hint}")
    return classes.index(label)


class _Album:
    """A folder of pictures. No file that is in it already is ever replaced."""

    def __init__(self, folder: Path, pair_weights: PairWeights) -> None:
        self.folder, self.pair_weights = folder, pair_weights
        self.sheets: dict[int, list[tuple[Pair, Photo, str]]] = defaultdict(list)
        with writing(folder):  # fail before the slow work
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        self._arrays = itertools.count(1)

    def add(
        self, photo: Photo, explanation: Explanation, canvas: Canvas, evidence: Evidence
    ) -> Path:
        """Write a photo's picture, and consider the photo for its class's sheet."""
        file = Path(explanation.path or f"photo {next(self._arrays)}")
        canvas = canvas.fitted(drawing.LARGEST)
        figures = [drawing.photo_figure(canvas, evidence.window)]
        figures += [
            drawing.pair_figure(canvas, pair, self.pair_weights.describe(pair))
            for pair in explanation.pairs
        ]
        doubt = ", not sure" if explanation.doubtful else ""
        subtitle = f"{file.name}: probability {explanation.probability:.0%}{doubt}"
        picture = drawing.page(str(explanation.label), subtitle, figures)

        # As in the paper, a class's sheet shows the pair with the largest weight.
        pair = evidence.pair(int(np.argmax(self.pair_weights.weights(evidence.label))))
        sheet = self.sheets[evidence.label]
        sheet.append((pair, photo, file.name))
        sheet.sort(key=lambda entry: -entry[0].influence)
        del sheet[SHEET_PHOTOS:]
        return _save_new(picture, self.folder, f"{safe_name(file.stem, 'photo')}-explained")

    def write_sheets(self) -> None:
        """Write, for each class, its pair in the photos where that counts most."""
        for label, sheet in self.sheets.items():
            name = self.pair_weights.model.classes[label]
            maps = self.pair_weights.describe(sheet[0][0])
            subtitle = f"{maps}: the pair with most weight for this class"
            figures = []
            # Reading the photos again spares holding those of hundreds of sheets in memory.
            for pair, photo, caption in sheet:
                with suppress(PhotoError):
                    figures.append(drawing.pair_figure(_canvas(photo), pair, caption))
            picture = drawing.page(name, subtitle, figures)
            _save_new(picture, self.folder / "classes", f"{safe_name(name, 'class')}-sheet")


def _save_new(picture: Image.Image, folder: Path, stem: str) -> Path:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=88, subsampling=0)
    with writing(folder):
        folder.mkdir(exist_ok=True)
        files = (Path(f"{name}.jpg") for name in numbered(folder / stem))
        file = next(file for file in files if not os.path.lexists(file))
        with file.open("xb") as stream:
            stream.write(encoded.getbuffer())
    return file
