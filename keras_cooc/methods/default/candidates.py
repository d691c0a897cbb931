"""The descriptors that the default tries. None of them sees a label."""

import math
from typing import NamedTuple

import keras
import numpy as np
from scipy.special import softmax
from sklearn.preprocessing import normalize

from keras_cooc.backbones import SECOND, map_names
from keras_cooc.features.extraction import Features
from keras_cooc.heads.readout import named_inputs
from keras_cooc.layers import ChannelPooling, CoOccurrenceBlock, PartPooling
from keras_cooc.layers.affine import dense
from keras_cooc.methods import cooccurrence, initialisation
from keras_cooc.settings import Settings

PARTS = 32
# How many whitened channels tell the parts apart, describe a part, and describe a texture.
PART_AXES, CHANNELS, TEXTURE_CHANNELS = 48, 256, 128
# A cell's memberships of the parts are a softmax of this times its cosine with each.
SHARPNESS = 12.0
# Cells count by this power of their attention. At 1 textures suffer, and at 0 small subjects.
ATTENTION = 0.5


class Kind(NamedTuple):
    """What is known of a descriptor before the photos are.

    Attributes:
        title: Its name for users.
        usual: Its share of the score when photos are too few to tell.
        nearest: Whether a class's nearest photo is tried beside its mean.
        pairs: Whether it holds pairs of maps, which `explain` can draw.
        rival: The descriptor whose place it takes, if it does better.
    """

    title: str
    usual: float
    nearest: bool = False
    pairs: bool = True
    rival: str | None = None


# In the embedding they lie in the order of their names, so the blocks come first.
KINDS = {
    "blocks": Kind("parts × parts", 0.25),
    "blocks_shifted": Kind("the search for offsets", 0.25, rival="blocks"),
    "global": Kind("the global vector", 0.45, nearest=True, pairs=False),
    "last": Kind("parts × channels, last layer", 0.1),
    "middle": Kind("channels × channels, middle layer", 0.05, nearest=True),
    "upper": Kind("parts × channels, upper layer", 0.15, nearest=True),
}


class Candidates:
    """The layers of every descriptor, initialised from the cells of some training photos.

    Attributes:
        kinds: Of the descriptors that these features allow, by name.
    """

    def __init__(self, features: Features, settings: Settings) -> None:
        self.kinds: dict[str, Kind] = {}
        self._inputs = named_inputs(features.shapes)
        self._vectors: dict[str, keras.KerasTensor] = {}
        # For each descriptor, the outputs from which `explain` draws it.
        self._shown: dict[str, dict[str, keras.KerasTensor]] = {}
        self._add_blocks(features, settings)
        self._add_backbone(features, settings.seed, "")
        if settings.view.second_backbone:
            self._add_backbone(features, settings.seed, SECOND)
            self.kinds |= {
                name: kind._replace(title=f"{kind.title} of {settings.view.second_backbone}")
                for name, kind in self.kinds.items()
                if name.startswith(SECOND)
            }

    def model(self) -> keras.Model:
        """Return the model from named features to every descriptor."""
        return self._model(self._vectors, list(self._vectors))

    def encoder(self, names: list[str]) -> keras.Model:
        """Return the model to an `embedding` of these descriptors. It holds no other's layers."""
        embedding = keras.ops.concatenate([self._vectors[name] for name in names], axis=1)
        shown = {key: x for name in names for key, x in self._shown.get(name, {}).items()}
        return self._model({"embedding": embedding, **shown}, names)

    def _model(self, outputs: dict[str, keras.KerasTensor], names: list[str]) -> keras.Model:
        sources = (keras.utils.get_source_inputs(self._vectors[name]) for name in names)
        used = {id(x) for inputs in sources for x in inputs}
        inputs = {name: x for name, x in self._inputs.items() if id(x) in used}
        return keras.Model(inputs, outputs, name="encoder")

    def _add(
        self, prefix: str, name: str, vector: keras.KerasTensor, *maps: keras.KerasTensor
    ) -> None:
        self.kinds[prefix + name], self._vectors[prefix + name] = KINDS[name], vector
        if maps:
            self._shown[prefix + name] = {f"{prefix}{name}_maps": keras.ops.concatenate(maps, -1)}

    def _add_blocks(self, features: Features, settings: Settings) -> None:
        """The paper's blocks, at offset zero and with their search."""
        gate = {"gate": self._inputs["gate"]} if "gate" in self._inputs else {}
        searching = cooccurrence.initial_blocks(features, settings)
        variants = {"blocks": {name: _at_offset_zero(block) for name, block in searching.items()}}
        if settings.blocks.max_offset != 0:
            variants["blocks_shifted"] = searching
        for name, blocks in variants.items():
            vectors = [block(self._inputs[tap], **gate) for tap, block in blocks.items()]
            self._add("", name, keras.ops.concatenate(vectors, axis=1) / math.sqrt(len(vectors)))
            self._shown[name] = {
                x: keras.layers.Identity()(self._inputs[x]) for x in [*blocks, *gate]
            }

    def _add_backbone(self, features: Features, seed: int, prefix: str) -> None:
        own = {x.removeprefix(prefix): x for x in self._inputs if x.startswith(prefix)}
        self._add(prefix, "global", keras.layers.UnitNormalization()(self._inputs[own["pooled"]]))

        maps = {"last": own[map_names(own)[-1]]}
        maps |= {level: own[level] for level in ("upper", "middle") if level in own}
        cells = initialisation.sample_cells(
            features, maps.values(), own.get("gate"), seed, ATTENTION
        )
        axes = {level: initialisation.whitening(cells[x], CHANNELS) for level, x in maps.items()}

        def channels(level: str, count: int) -> tuple[keras.KerasTensor, np.ndarray]:
            """Return a level's leading whitened channels, and the same for the sampled cells."""
            kernel, bias = (array[..., :count] for array in axes[level])
            whitened = dense((kernel, bias))(self._inputs[maps[level]])
            sample = normalize(cells[maps[level]] @ kernel + bias)
            return keras.layers.UnitNormalization()(whitened), sample

        if "middle" in maps:
            texture, _ = channels("middle", TEXTURE_CHANNELS)
            pooling = ChannelPooling(name=f"{prefix}middle_pooling")
            self._add(prefix, "middle", pooling(texture), texture)

        directions, sample = channels("last", PART_AXES)
        kernel = SHARPNESS * initialisation.cluster_directions(sample, PARTS, seed)
        parts = keras.layers.Softmax()(dense((kernel, np.zeros(PARTS)))(directions))
        if "gate" in own:
            weights = keras.ops.power(
                keras.ops.expand_dims(self._inputs[own["gate"]], -1), ATTENTION
            )
            parts = parts * weights
        memberships = softmax(sample @ kernel, axis=1)
        for level in ("last", "upper"):
            if level in maps:
                described, sample = channels(level, CHANNELS)
                pooling = PartPooling(name=f"{prefix}{level}_pooling")
                self._add(prefix, level, pooling([parts, described]), parts, described)
                pooling.usual.assign(memberships.T @ sample / memberships.sum(0)[:, None])


def _at_offset_zero(block: CoOccurrenceBlock) -> CoOccurrenceBlock:
    changes = {"max_offset": 0, "name": f"{block.name}_unshifted"}
    copy = CoOccurrenceBlock.from_config(block.get_config() | changes)
    copy.build((None, None, None, block.convolution.kernel.shape[2]))
    copy.set_weights(block.get_weights())
    return copy
