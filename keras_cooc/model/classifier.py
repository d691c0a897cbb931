"""The fitted classifier: predict, embed, save and load."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_cooc import pixels
from keras_cooc.data import Example, twins
from keras_cooc.distribute.devices import Arrays
from keras_cooc.errors import PhotoError, SettingsError
from keras_cooc.features.engine import BATCH, Engine
from keras_cooc.heads.readout import Readout, call_with
from keras_cooc.layers.scores import reason_for
from keras_cooc.model import folder as model_folder
from keras_cooc.model.memory import Memory, Recalled
from keras_cooc.model.record import Record
from keras_cooc.pixels import Photo, Photos, gather
from keras_cooc.settings import TOP
from keras_cooc.system.keras_settings import keras_defaults
from keras_cooc.system.parallel import batched, map_ahead, unbatched
from keras_cooc.system.progress import progress


@dataclass(frozen=True)
class Prediction:
    """The answer for one photo.

    Attributes:
        path: The photo's file, or None for an array.
        labels: The likeliest classes, best first.
        probabilities: Theirs, calibrated.
        doubtful: Whether the model is not sure.
        error: Why the photo could not be read, in which case there are no labels.
        reason: Why it is not sure: "unknown" if the photo fits even its best class badly, as an
            unlisted one would, or "ambiguous" if it could be of another class. Otherwise None.

    Example:
        >>> (answer,) = model.predict("photo.jpg")
        >>> answer.path, answer.labels[0], answer.error
        ('photo.jpg', 'capped-barred', None)
    """

    path: str | None
    labels: list[str]
    probabilities: list[float]
    doubtful: bool
    error: str | None = None
    reason: str | None = None


class Classifier:
    """A Keras model from photos to classes, as `keras_cooc.fit` and `keras_cooc.load` give it.

    Attributes:
        model: From RGB pixels in 0–255, (batch, side, side, 3), to `probabilities`, `doubtful`,
            `unknown`, `scores`, `embedding`, and what `explain` draws. `pixels.resize` prepares
            its input.
        backbone: Its first part, from pixels to named features.
        readout: Its second part.
        record: The settings and the figures of the fit.
        memory: What it keeps of the photos that it learned from.
        learned: Their digests.
        folder: Where it was last saved or loaded from, if anywhere.

    Example:
        >>> square = keras_cooc.pixels.load("photo.jpg", model.side)
        >>> model.model(square[None])["probabilities"].shape
        TensorShape([1, 3])
    """

    @keras_defaults()
    def __init__(
        self, backbone: keras.Model, readout: Readout, record: Record, memory: Memory
    ) -> None:
        self.backbone, self.readout, self.record = backbone, readout, record
        self.memory, self.learned = memory, frozenset(memory.digests)
        self.folder: Path | None = None
        self._readout_model = readout.model()
        self._engines: dict[tuple[bool, bool], Engine] = {}
        self._answered = 0
        self._graphs: dict[tuple[str, ...], Any] = {}
        self._model: keras.Model | None = None

    def __repr__(self) -> str:
        method, backbone = self.record.settings.method, self.record.settings.view.backbone
        return f"<Classifier: {method} on {backbone}, {len(self.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the model's outputs."""
        return self.readout.classes

    @property
    def side(self) -> int:
        """The side of the model's input, in pixels."""
        return self.backbone.input.shape[1]

    @property
    @keras_defaults()
    def model(self) -> keras.Model:
        """The whole Keras model, from pixels to named outputs."""
        if self._model is None:
            square = keras.Input((self.side, self.side, 3), name="pixels")
            features = self.backbone(square)
            window = {name: x for name, x in features.items() if name == "window"}
            outputs = {**window, **call_with(self._readout_model, features)}
            self._model = keras.Model(square, outputs, name="classifier")
        return self._model

    def predict(self, photos: Photos, top: int = TOP) -> list[Prediction]:
        """Name the likeliest classes of each photo.

        Args:
            photos: One or many paths, folders, files' bytes, open files, images or RGB arrays.
            top: How many classes to name.

        Returns:
            An answer for each photo. One that cannot be read keeps its place, with an `error`.

        Example:
            >>> [answer.labels for answer in model.predict("photo.jpg", top=1)]
            [['capped-barred']]
        """
        return list(self.stream(photos, top))

    def stream(self, photos: Photos, top: int = TOP) -> Iterator[Prediction]:
        """Like `predict`, but yield each answer as soon as it is known.

        Args:
            photos: One or many paths, folders, files' bytes, open files, images or RGB arrays.
            top: How many classes to name.

        Yields:
            An answer for each photo, in their order.

        Example:
            >>> sum(answer.error is None for answer in model.stream("birds/test"))
            9
        """
        if top < 1:
            raise SettingsError(f"top must be at least 1; got {top}.")
        photos = gather(photos)
        results = self.run(photos, ["probabilities", "doubtful", "unknown"])
        for photo, result in zip(photos, results, strict=True):
            path = pixels.path_of(photo)
            if isinstance(result, PhotoError):
                yield Prediction(path, [], [], doubtful=True, error=str(result))
            else:
                best = np.argsort(-result["probabilities"], kind="stable")[:top]
                labels = [self.classes[index] for index in best]
                probabilities = result["probabilities"][best].tolist()
                reason = reason_for(result["doubtful"], result["unknown"])
                yield Prediction(path, labels, probabilities, bool(reason), reason=reason)

    def embed(
        self, photos: Photos, on_error: Callable[[Photo, PhotoError], None] | None = None
    ) -> np.ndarray:
        """Return each photo's feature vector.

        Args:
            photos: One or many paths, folders, files' bytes, open files, images or RGB arrays.
            on_error: Called with each photo that cannot be read, and the reason. Without it, such a
                photo raises `PhotoError`.

        Returns:
            Float32 (photos, size), with no row for an unreadable photo.

        Example:
            >>> len(model.embed("birds/test"))
            9
        """
        photos = gather(photos)
        size = self.readout.encoder.output["embedding"].shape[1]
        embeddings, rows = np.empty((len(photos), size), np.float32), 0
        for photo, result in zip(photos, self.run(photos, ["embedding"]), strict=True):
            if not isinstance(result, PhotoError):
                embeddings[rows] = result["embedding"]
                rows += 1
            elif on_error:
                on_error(photo, result)
            else:
                raise result
        return embeddings[:rows]

    def run(self, photos: Sequence[Photo], names: Iterable[str]) -> Iterator[Arrays | PhotoError]:
        """Yield the named outputs of `model` for each photo in turn, or why it cannot be read.

        Args:
            photos: Paths, Pillow images or arrays; no folders.
            names: Those of the outputs that are wanted.

        Yields:
            A dict of arrays, or a `PhotoError`.

        Example:
            >>> next(model.run(["photo.jpg"], ["scores"]))["scores"].shape
            (3,)
        """
        engine = self._engine(len(photos))
        outputs = self._outputs(tuple(names), engine.eager)

        def load(photo: Photo) -> np.ndarray | PhotoError:
            try:
                return pixels.load(photo, self.side)
            except PhotoError as error:
                return error

        def answer(batch: list[np.ndarray | PhotoError]) -> list[Arrays | PhotoError]:
            squares = [square for square in batch if isinstance(square, np.ndarray)]
            arrays = outputs(engine(np.stack(squares))) if squares else {}
            rows = unbatched({name: np.asarray(value) for name, value in arrays.items()})
            return [each if isinstance(each, PhotoError) else next(rows) for each in batch]

        batches = batched(map_ahead(load, photos), BATCH)
        with progress("Looking at the photos", len(photos)) as advance:
            for answers in map_ahead(answer, batches, threads=2):
                advance(len(answers))
                yield from answers

    def recall(self, photos: Sequence[Example], names: Iterable[str]) -> Recalled:
        """Look at surveyed photos, and for each of them in the model's memory.

        Args:
            photos: As `keras_cooc.data.survey` gives them.
            names: Those of the outputs that are wanted.

        Returns:
            The `outputs`, with a row for each photo, and which photos are `copies` of learned ones.

        Example:
            >>> photos = keras_cooc.data.survey(keras_cooc.data.load("birds")).listing
            >>> model.recall(photos.split("test")[:2], ["scores"]).copies.tolist()
            [-1, -1]
        """
        names, size = list(names), self.memory.fingerprints.vectors.shape[1]
        columns: Arrays = {}
        vectors = np.zeros((len(photos), size), np.float16)
        for row, result in enumerate(self.run(photos, [*names, "pooled"] if size else names)):
            if isinstance(result, PhotoError):  # it has changed since the survey read it
                raise result
            for name in names:
                if not row:
                    columns[name] = np.empty((len(photos), *result[name].shape), np.float32)
                columns[name][row] = result[name]
            if size:
                vectors[row] = twins.shortened(result["pooled"][None])[0]
        return Recalled(columns, vectors, self.memory.recognise(photos, vectors))

    def _engine(self, photos: int) -> Engine:
        self._answered += photos  # small jobs add up until a graph pays
        kind = Engine.kind(self._answered)
        if kind in self._engines:
            self._engines[kind].read_weights()  # the user may have trained `model` meanwhile
        else:
            self._engines[kind] = Engine(self.backbone, self._answered)
        return self._engines[kind]

    def _outputs(self, names: tuple[str, ...], eager: bool) -> Any:
        @keras_defaults()
        def outputs(features: Arrays) -> dict[str, tf.Tensor]:
            everything = {**features, **call_with(self._readout_model, features)}
            return {name: everything[name] for name in names}

        if eager:
            return outputs
        if names not in self._graphs:
            specs = {name: tf.TensorSpec(x.shape) for name, x in self.backbone.output.items()}
            self._graphs[names] = tf.function(outputs, input_signature=[specs], autograph=False)
        return self._graphs[names]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the model to a new or empty folder, whole or not at all.

        Args:
            path: The folder.

        Returns:
            Its path, which `folder` then gives too.

        Example:
            >>> model.save("copy").name
            'copy'
        """
        folder = model_folder.require_vacant(path)
        model_folder.write(folder, self.model, self.readout, self.record, self.memory)
        self.folder = folder
        return folder

    @classmethod
    @keras_defaults()
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a folder that `save` wrote. No code from it is run.

        Args:
            path: The folder.

        Returns:
            The classifier.

        Example:
            >>> keras_cooc.Classifier.load("saved_models/birds").side
            128
        """
        folder = Path(path).expanduser()
        classifier = cls(*model_folder.read(folder))
        classifier.folder = folder
        return classifier
