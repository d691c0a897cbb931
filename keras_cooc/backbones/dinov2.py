"""DINOv2, with a small first look that finds the subject for a closer second one."""

import keras

from keras_cooc.backbones.backbone import Backbone
from keras_cooc.backbones.dinov2_checkpoint import Checkpoint
from keras_cooc.backbones.weights import Weights, normalised
from keras_cooc.layers import ClassAttention, SubjectWindow, Zoom
from keras_cooc.settings import View

# The class token's attention in the last two blocks marks the subject. In earlier ones it is
# little better than chance.
ATTENTIVE_BLOCKS = 2


def build(view: View, weights: Weights) -> Backbone:
    """Tap the last blocks, after the final normalisation. `pooled` joins their class tokens."""
    checkpoint = Checkpoint(weights)
    blocks = [checkpoint.block(index) for index in range(checkpoint.depth)]
    cut = len(blocks) - max(view.taps, ATTENTIVE_BLOCKS)

    def look(square: keras.KerasTensor, depth: int) -> keras.KerasTensor:
        x = normalised(square, weights.normalisation)
        for layer in [*checkpoint.embedding(square.shape[1]), *blocks[:depth]]:
            x = layer(x)
        return x

    # The second look is cut from a larger picture, so that it gains detail and not only size.
    side = max(448, view.image_size * 3 // 2) if view.glance else view.image_size
    pixels = keras.Input((side, side, 3))
    subject, outputs = pixels, {}
    if view.glance:
        tokens = look(Zoom(view.glance)(pixels), -ATTENTIVE_BLOCKS)
        outputs["window"] = SubjectWindow()(ClassAttention.of(blocks[-ATTENTIVE_BLOCKS])(tokens))
        subject = Zoom(view.image_size)(pixels, outputs["window"])
    tokens = look(subject, cut)
    trunk = keras.Model(pixels, {"below": tokens, **outputs}, name="trunk")

    # A layer cannot be saved in two nested models, so those that the first look uses stand twice.
    upper = [checkpoint.block(index) for index in range(cut, len(blocks) - ATTENTIVE_BLOCKS)]
    upper += blocks[-ATTENTIVE_BLOCKS:]
    top = _top(upper, checkpoint.norm(), tokens.shape[1:], view.taps)
    return Backbone(trunk, top, [block.name for block in upper[-view.taps :]])


def _top(blocks: list[keras.Layer], norm: keras.Layer, shape: tuple, taps: int) -> keras.Model:
    states = [keras.Input(shape)]
    for block in blocks:
        states.append(block(states[-1]))
    tapped = [norm(tokens) for tokens in states[-taps:]]
    side = round((shape[0] - 1) ** 0.5)
    outputs = {
        f"map_{index}": keras.layers.Reshape((side, side, shape[1]))(tokens[:, 1:])
        for index, tokens in enumerate(tapped)
    }
    gate = keras.layers.Average()(
        [ClassAttention.of(blocks[at])(states[at - 1]) for at in range(-ATTENTIVE_BLOCKS, 0)]
    )
    pooled = keras.ops.concatenate([tokens[:, 0] for tokens in tapped], axis=1)
    return keras.Model(states[0], {**outputs, "pooled": pooled, "gate": gate}, name="top")
