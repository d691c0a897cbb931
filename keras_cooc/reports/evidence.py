"""Which pairs of maps speak for a class in a photo, and where in the photo they fire."""

from dataclasses import dataclass
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from keras_cooc.backbones import SECOND, map_names
from keras_cooc.data.listing import Box
from keras_cooc.distribute.devices import Arrays
from keras_cooc.errors import ModelError
from keras_cooc.heads import combined
from keras_cooc.heads.readout import Readout
from keras_cooc.layers import CoOccurrenceBlock, PartPooling
from keras_cooc.layers.correlation import best_offsets
from keras_cooc.layers.windows import WHOLE_PHOTO
from keras_cooc.model.classifier import Classifier
from keras_cooc.settings import network, resolve

Point = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Pair:
    """Two maps that fire together in one photo. Places are in pixels of the upright photo.

    Attributes:
        tap: Which block or descriptor the maps belong to, from 0 for the embedding's first.
        maps: Their indices there, the smaller first.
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


@dataclass(frozen=True)
class _Source:
    """A layer whose values are pairs of maps.

    Attributes:
        layer: A block, or a pooling.
        output: The classifier's output from which its maps follow.
        pairs: The (i, j) of each pair of two different maps, i < j.
        places: The columns of the embedding that hold each, (2, pairs): a block has each twice.
    """

    layer: keras.Layer
    output: str
    pairs: np.ndarray
    places: np.ndarray


def _sources(readout: Readout) -> list[_Source]:
    sources, start = [], 0
    for name, block in zip(map_names(readout.encoder.output), readout.blocks, strict=True):
        i, j = np.triu_indices(block.filters, 1)
        places = start + np.stack([i * block.filters + j, j * block.filters + i])
        sources.append(_Source(block, name, np.stack([i, j], axis=1), places))
        start += block.filters**2
    for name, (_, columns) in readout.terms.items():
        if f"{name}_maps" in readout.encoder.output:
            pooling = readout.encoder.get_layer(f"{name}_pooling")
            (different,) = np.nonzero(np.not_equal(*pooling.pairs.T))
            places = columns.start + different[None]
            sources.append(_Source(pooling, f"{name}_maps", pooling.pairs[different], places))
    return sources


def can_explain(model: Classifier) -> bool:
    """Return whether the model has pairs of maps."""
    return bool(_sources(model.readout))


class PairWeights:
    """Reads a classifier's weights as evidence. Pairs are numbered as the rows of `pairs`.

    Attributes:
        sources: The layers that pair maps, which `Pair.tap` counts.
        pairs: The (tap, i, j) of each pair of two different maps, i < j.
        outputs: What `Classifier.run` must yield for `Evidence`.
    """

    def __init__(self, model: Classifier) -> None:
        self.model, self.sources = model, _sources(model.readout)
        if not self.sources:
            raise ModelError(
                "Explanations show pairs of co-occurring maps, and a model fitted with method "
                f"{model.record.settings.method!r} has none. Fit one with method 'cooc'."
            )
        optional = {"gate", "window"} & {*model.readout.encoder.output, *model.backbone.output}
        maps = [source.output for source in self.sources]
        self.outputs = ["probabilities", "doubtful", "embedding", *maps, *optional]
        self.pairs = np.concatenate(
            [np.insert(source.pairs, 0, tap, axis=1) for tap, source in enumerate(self.sources)]
        )
        self._weights: dict[int, np.ndarray] = {}

    def weights(self, label: int) -> np.ndarray:
        """Return how much each pair raises a class's score above the mean of all classes'."""
        if label not in self._weights:
            readout = self.model.readout
            slopes = combined.slopes(readout, label) if readout.terms else self._slopes(label)
            self._weights[label] = np.concatenate([slopes[x.places].sum(0) for x in self.sources])
        return self._weights[label]

    def influences(self, label: int, embedding: np.ndarray) -> np.ndarray:
        """Return each pair's weight times its value, as a share of the positive products."""
        values = np.concatenate([embedding[source.places[0]] for source in self.sources])
        products = self.weights(label) * values
        return products / (products.clip(0).sum() or 1)

    def span(self, cells: int, tap: int = 0) -> tuple[float, float]:
        """Return where a row of a map's cells starts and ends, as fractions of what was seen."""
        view = self.model.record.settings.view
        if self.sources[tap].output.startswith(SECOND):
            view = resolve(backbone=view.second_backbone).view
        return network(view.backbone).family.span(cells, view.image_size)

    def describe(self, pair: Pair) -> str:
        """Name a pair's maps, and where they are from if there is a choice."""
        (i, j), source = pair.maps, self.sources[pair.tap]
        if isinstance(source.layer, CoOccurrenceBlock):
            several = len(self.model.readout.blocks) > 1
            return f"Maps {i} and {j} of tap {pair.tap}" if several else f"Maps {i} and {j}"
        level = source.output.removesuffix("_maps").replace("_", " net’s ")
        if isinstance(source.layer, PartPooling):
            return f"Part {i} and {level} channel {j - source.layer.usual.shape[0]}"
        return f"{level.capitalize()} channels {i} and {j}"

    def _slopes(self, label: int) -> np.ndarray:
        """Return the slopes at an empty embedding, which for a dense layer are its kernel.

        The slope at the photo would not do: a cosine is flat wherever a photo matches its class.
        """
        empty = tf.zeros((1, self.model.readout.encoder.output["embedding"].shape[1]))
        with tf.GradientTape() as tape:
            tape.watch(empty)
            scores = self.model.readout.scorer({"embedding": empty})[0]
            lead = scores[label] - tf.reduce_mean(scores)
        return tape.gradient(lead, empty).numpy()[0]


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
        reach = self.pair_weights.sources[tap].layer.cooccurrence.max_offset
        dy, dx = best_offsets(maps, reach).numpy()[0, 0, 1].tolist()
        heatmaps = _heatmaps(maps[0, ..., 0], maps[0, ..., 1], dy, dx)

        _, rows, columns = heatmaps.shape
        (top, bottom), (left, right) = (self.pair_weights.span(x, tap) for x in (rows, columns))
        x0, y0, x1, y1 = region = _part(self.window, (left, top, right, bottom))
        width, height = (x1 - x0) / columns, (y1 - y0) / rows
        cells = (divmod(int(heatmap.argmax()), columns) for heatmap in heatmaps)
        first, second = ((x0 + (x + 0.5) * width, y0 + (y + 0.5) * height) for y, x in cells)
        influence, offset = float(self.influences[number]), (dx * width, dy * height)
        return Pair(tap, (i, j), influence, offset, heatmaps, region, (first, second))

    @cached_property
    def _maps(self) -> list[np.ndarray]:
        gate = self.outputs["gate"][None] if "gate" in self.outputs else None
        maps = []
        for source in self.pair_weights.sources:
            given = self.outputs[source.output][None]
            is_block = isinstance(source.layer, CoOccurrenceBlock)
            maps.append(source.layer.maps(given, gate).numpy() if is_block else given)
        return maps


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
