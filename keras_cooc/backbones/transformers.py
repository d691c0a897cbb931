"""DINOv2, with a small first look that finds the subject for a closer second one; and SigLIP."""

import math

import keras

from keras_cooc.backbones.backbone import Backbone
from keras_cooc.backbones.checkpoints import Checkpoint, Dinov2, Siglip
from keras_cooc.backbones.weights import Weights, normalised
from keras_cooc.layers import ClassAttention, SubjectWindow, Zoom
from keras_cooc.settings import View

# The class token's attention in the last two blocks marks the subject. In earlier ones it is
# little better than chance.
ATTENTIVE_BLOCKS = 2
# How deep each of `backbone.LEVELS` lies, as a share of the blocks.
DEPTHS = {"middle": 1 / 2, "upper": 5 / 6}


def dinov2(view: View, weights: Weights) -> Backbone:
    """Tap the last blocks, after the final normalisation. `pooled` joins their class tokens."""
    checkpoint = Dinov2(weights)
    trunk, blocks = _trunk(view, weights, checkpoint)
    states, tapped = _top_tokens(view, checkpoint, trunk, blocks)
    attention = [
        ClassAttention.of(blocks[at], checkpoint.leading)(states[at - 1])
        for at in range(-ATTENTIVE_BLOCKS, 0)
    ]
    outputs = {
        **_maps(tapped, checkpoint),
        "pooled": keras.ops.concatenate([tokens[:, 0] for tokens in tapped], axis=1),
        "gate": keras.layers.Average()(attention),
    }
    top = keras.Model(states[0], outputs, name="top")
    return Backbone(trunk, top, [block.name for block in blocks[-view.taps :]])


def siglip(view: View, weights: Weights) -> Backbone:
    """Tap the last blocks, after the final normalisation. `pooled` is the image's own vector."""
    checkpoint = Siglip(weights)
    trunk, blocks = _trunk(view, weights, checkpoint)
    states, tapped = _top_tokens(view, checkpoint, trunk, blocks)
    outputs = {**_maps(tapped, checkpoint), "pooled": checkpoint.pool(tapped[-1])}
    top = keras.Model(states[0], outputs, name="top")
    return Backbone(trunk, top, [block.name for block in blocks[-view.taps :]])


def _trunk(
    view: View, weights: Weights, checkpoint: Checkpoint
) -> tuple[keras.Model, list[keras.Layer]]:
    """Return the trunk, and the blocks that lie above it."""
    blocks = [checkpoint.block(index) for index in range(checkpoint.depth)]
    cut = len(blocks) - max(view.taps, ATTENTIVE_BLOCKS)

    def look(square: keras.KerasTensor, depth: int) -> list[keras.KerasTensor]:
        """Return the tokens before the first block, and after each."""
        patches, tokens = checkpoint.embedding(square.shape[1])
        return _states(tokens(patches(normalised(square, weights.normalisation))), blocks[:depth])

    # The second look is cut from a larger picture, so that it gains detail and not only size.
    side = max(448, view.image_size * 3 // 2) if view.glance else view.image_size
    pixels = keras.Input((side, side, 3))
    subject, outputs = pixels, {}
    if view.glance:
        tokens = look(Zoom(view.glance)(pixels), -ATTENTIVE_BLOCKS)[-1]
        attention = ClassAttention.of(blocks[-ATTENTIVE_BLOCKS], checkpoint.leading)(tokens)
        outputs["window"] = SubjectWindow()(attention)
        subject = Zoom(view.image_size)(pixels, outputs["window"])
    states, norm = look(subject, cut), checkpoint.norm()
    for level, share in DEPTHS.items():
        outputs[level] = _grid(norm(states[min(round(share * len(blocks)), cut)]), checkpoint)
    trunk = keras.Model(pixels, {"below": states[-1], **outputs}, name="trunk")

    # A layer cannot be saved in two nested models, so those that the first look uses stand twice.
    again = [checkpoint.block(index) for index in range(cut, len(blocks) - ATTENTIVE_BLOCKS)]
    return trunk, again + blocks[-ATTENTIVE_BLOCKS:]


def _top_tokens(
    view: View, checkpoint: Checkpoint, trunk: keras.Model, blocks: list[keras.Layer]
) -> tuple[list[keras.KerasTensor], list[keras.KerasTensor]]:
    """Return the tokens at each step of the top, and the tapped ones after their normalisation."""
    states, norm = _states(keras.Input(trunk.output["below"].shape[1:]), blocks), checkpoint.norm()
    return states, [norm(tokens) for tokens in states[-view.taps :]]


def _states(tokens: keras.KerasTensor, blocks: list[keras.Layer]) -> list[keras.KerasTensor]:
    states = [tokens]
    for block in blocks:
        states.append(block(states[-1]))
    return states


def _maps(tapped: list[keras.KerasTensor], checkpoint: Checkpoint) -> dict[str, keras.KerasTensor]:
    return {f"map_{index}": _grid(tokens, checkpoint) for index, tokens in enumerate(tapped)}


def _grid(tokens: keras.KerasTensor, checkpoint: Checkpoint) -> keras.KerasTensor:
    side = math.isqrt(tokens.shape[1] - checkpoint.leading)
    return keras.layers.Reshape((side, side, checkpoint.width))(tokens[:, checkpoint.leading :])
