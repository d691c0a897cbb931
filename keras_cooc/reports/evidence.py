"""Which pairs of maps speak for a class in a photo, and where in the photo they fire."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import tensorflow as tf

from keras_cooc.backbones import map_names
from keras_cooc.data.listing import Box
from keras_cooc.distribute.devices import Arrays
from keras_cooc.errors import ModelError
from keras_cooc.layers.correlation import best_offsets
from keras_cooc.layers.windows import WHOLE_PHOTO
from keras_cooc.model.classifier import Classifier
from keras_cooc.settings import network

Point = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Pair:
    """Two maps that fire together in one photo. Places are in pixels of the upright photo.

    Attributes:
        tap: Which block the maps belong to, from 0 for the earliest.
        maps: Their indices in the block, the smaller first.
        influence: The pair's share of what all pairs that speak for the class add to its score.
        offset: The (dx, dy) from the first map to the second at which they agree most.
        heatmaps: The two maps, (2, rows, columns), each scaled to run up to 1.
        region: The (x0, y0, x1, y1) that the heatmaps' cells tile.
        peaks: The (x, y) at which each heatmap is highest.
    """

    tap: int
    maps: tuple[int, int]
    influence: float
    offset: Point
    heatmaps: np.ndarray
    region: Box
    peaks: tuple[Point, Point]


class PairWeights:
    """Reads a classifier's weights as evidence. Pairs are numbered as the rows of `pairs`.

    Attributes:
        pairs: The (tap, i, j) of each pair of two different maps, i < j.
        outputs: What `Classifier.run` must yield for `Evidence`.
    """

    def __init__(self, model: Classifier) -> None:
        self.model = model
        self.blocks = model.readout.blocks
        if not self.blocks:
            raise ModelError(
                "Explanations show pairs of co-occurring maps, and a model fitted with method "
                f"{model.record.settings.method!r} has none. Fit one with method 'cooc'."
            )
        self.map_names = map_names(model.readout.encoder.output)
        optional = {"gate", "window"} & {*model.readout.encoder.output, *model.backbone.output}
        self.outputs = ["probabilities", "doubtful", "embedding", *self.map_names, *optional]

        pairs, places, start = [], [], 0
        for tap, block in enumerate(self.blocks):
            i, j = np.triu_indices(block.filters, 1)
            pairs.append(np.stack([np.full_like(i, tap), i, j], axis=1))
            places.append(start + np.stack([i * block.filters + j, j * block.filters + i]))
            start += block.filters**2
        self.pairs = np.concatenate(pairs)
        # The embedding holds each pair twice, as (i, j) and as (j, i).
        self._places = np.concatenate(places, axis=1)
        self._weights: dict[int, np.ndarray] = {}

    def weights(self, label: int) -> np.ndarray:
        """Return how much each pair raises a class's score above the mean of all classes'.

        This is the slope at an empty embedding, which for a dense layer is its kernel. The slope
        at the photo would not do: a cosine is flat wherever a photo already matches its class.
        """
        if label not in self._weights:
            empty = tf.zeros((1, self.model.readout.encoder.output["embedding"].shape[1]))
            with tf.GradientTape() as tape:
                tape.watch(empty)
                scores = self.model.readout.scorer({"embedding": empty})[0]
                lead = scores[label] - tf.reduce_mean(scores)
            self._weights[label] = tape.gradient(lead, empty).numpy()[0, self._places].sum(0)
        return self._weights[label]

    def influences(self, label: int, embedding: np.ndarray) -> np.ndarray:
        """Return each pair's weight times its value, as a share of the positive products."""
        products = self.weights(label) * embedding[self._places[0]]
        return products / (products.clip(0).sum() or 1)

    def span(self, cells: int) -> tuple[float, float]:
        """Return where a row of a map's cells starts and ends, as fractions of what was seen."""
        view = self.model.record.settings.view
        return network(view.backbone).family.span(cells, view.image_size)


@dataclass
class Evidence:
    """What speaks for one class in one photo.

    Attributes:
        pair_weights: The classifier's.
        outputs: The photo's `pair_weights.outputs`.
        label: The class's index.
        frame: The part of the photo that the classifier was given, in pixels.
    """

    pair_weights: PairWeights
    outputs: Arrays
    label: int
    frame: Box

    @cached_property
    def influences(self) -> np.ndarray:
        return self.pair_weights.influences(self.label, self.outputs["embedding"])

    @cached_property
    def window(self) -> Box:
        """The part of the frame that the backbone looked at."""
        top, left, bottom, right = map(float, self.outputs.get("window", WHOLE_PHOTO))
        return _part(self.frame, (left, top, right, bottom))

    def strongest(self, count: int) -> list[Pair]:
        """Return the most influential pairs, but none that does not speak for the class."""
        order = np.argsort(-self.influences, kind="stable")[:count]
        return [self.pair(number) for number in order if self.influences[number] > 0]

    def pair(self, number: int) -> Pair:
        """Locate the pair with this number."""
        tap, i, j = self.pair_weights.pairs[number].tolist()
        maps = self._maps[tap][..., [i, j]]
        dy, dx = (
            best_offsets(maps, self.pair_weights.blocks[tap].max_offset).numpy()[0, 0, 1].tolist()
        )
        heatmaps = _heatmaps(maps[0, ..., 0], maps[0, ..., 1], dy, dx)

        _, rows, columns = heatmaps.shape
        (top, bottom), (left, right) = self.pair_weights.span(rows), self.pair_weights.span(columns)
        x0, y0, x1, y1 = region = _part(self.window, (left, top, right, bottom))
        width, height = (x1 - x0) / columns, (y1 - y0) / rows
        cells = (divmod(int(heatmap.argmax()), columns) for heatmap in heatmaps)
        first, second = ((x0 + (x + 0.5) * width, y0 + (y + 0.5) * height) for y, x in cells)
        influence, offset = float(self.influences[number]), (dx * width, dy * height)
        return Pair(tap, (i, j), influence, offset, heatmaps, region, (first, second))

    @cached_property
    def _maps(self) -> list[np.ndarray]:
        gate = self.outputs["gate"][None] if "gate" in self.outputs else None
        return [
            block.maps(self.outputs[name][None], gate).numpy()
            for name, block in zip(
                self.pair_weights.map_names, self.pair_weights.blocks, strict=True
            )
        ]


def _part(box: Box, fractions: Box) -> Box:
    x0, y0, x1, y1 = box
    left, top, right, bottom = fractions
    width, height = x1 - x0, y1 - y0
    return x0 + left * width, y0 + top * height, x0 + right * width, y0 + bottom * height


def _heatmaps(first: np.ndarray, second: np.ndarray, dy: int, dx: int) -> np.ndarray:
    """Scale two maps to 0–1. Of a signed map, keep the sign that it has where the two meet."""
    rows, columns = first.shape
    padded = np.pad(second, [(rows, rows), (columns, columns)])
    shifted = padded[rows + dy :, columns + dx :][:rows, :columns]
    meeting = np.abs(first * shifted).argmax()
    signs = np.where([first.flat[meeting] < 0, shifted.flat[meeting] < 0], -1, 1)
    heatmaps = (np.stack([first, second]) * signs[:, None, None]).clip(0).astype(np.float32)
    return heatmaps / heatmaps.max((1, 2), keepdims=True).clip(np.finfo(np.float32).tiny)
