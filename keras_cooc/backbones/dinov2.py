"""DINOv2, with a small first look that finds the subject for a closer second one."""

from pathlib import Path

import keras
import numpy as np

from keras_cooc.backbones.backbone import Backbone
from keras_cooc.backbones.weights import standardize
from keras_cooc.layers.attention import ClassAttention
from keras_cooc.layers.windows import SubjectWindow, Zoom
from keras_cooc.settings import View

# The class token's attention in the last two blocks marks the subject. In earlier ones it is
# little better than chance.
ATTENTIVE_BLOCKS = 2


def build(view: View, weights: Path | None) -> Backbone:
    """Tap the last blocks, after the final normalisation. `pooled` joins their class tokens."""
    import keras_hub

    network = keras_hub.models.Backbone.from_preset(str(weights))
    blocks = list(network.encoder.layers)
    cut = len(blocks) - max(view.taps, ATTENTIVE_BLOCKS)

    # The second look is cut from a larger picture, so that it gains detail and not only size.
    side = max(448, view.image_size * 3 // 2) if view.glance else view.image_size
    pixels = keras.Input((side, side, 3))
    look, outputs = pixels, {}
    if view.glance:
        tokens = _embed(network.embeddings, Zoom(view.glance)(pixels))
        for block in blocks[:-ATTENTIVE_BLOCKS]:
            tokens = block(tokens)
        outputs["window"] = SubjectWindow()(_attention(blocks[-ATTENTIVE_BLOCKS], tokens))
        look = Zoom(view.image_size)(pixels, outputs["window"])
    tokens = _embed(network.embeddings, look)
    for block in blocks[:cut]:
        tokens = block(tokens)
    trunk = keras.Model(pixels, {"below": tokens, **outputs}, name="trunk")

    # A layer cannot be saved in two nested models, so copy those that the first look also uses.
    upper = [_copy(block, tokens.shape) for block in blocks[cut:-ATTENTIVE_BLOCKS]]
    upper += blocks[-ATTENTIVE_BLOCKS:]
    top = _top(upper, network.layernorm, tokens.shape[1:], view.taps)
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
        [_attention(blocks[at], states[at - 1]) for at in range(-ATTENTIVE_BLOCKS, 0)]
    )
    pooled = keras.ops.concatenate([tokens[:, 0] for tokens in tapped], axis=1)
    return keras.Model(states[0], {**outputs, "pooled": pooled, "gate": gate}, name="top")


def _attention(block: keras.Layer, tokens: keras.KerasTensor) -> keras.KerasTensor:
    """Return how the class token attends to the patches in `block`: (batch, h, w), mean 1."""
    source = block.attention.attention
    layer = ClassAttention(source.num_heads)
    layer.build(tokens.shape)
    layer.norm.set_weights(block.norm1.get_weights())
    layer.query_kernel.assign(source.query_dense.kernel)
    layer.query_bias.assign(source.query_dense.bias)
    layer.key_kernel.assign(source.key_dense.kernel)
    return layer(tokens)


def _copy(block: keras.Layer, shape: tuple) -> keras.Layer:
    copy = type(block).from_config(block.get_config())
    copy.build(shape)
    copy.set_weights(block.get_weights())
    return copy


def _embed(embeddings: keras.Layer, pixels: keras.KerasTensor) -> keras.KerasTensor:
    """Turn pixels into tokens, with the position table resized as PyTorch does it.

    KerasHub resizes with another cubic, and again on every load, which moves the patch tokens
    by 10–39%. A layer whose table already has the image's size is left alone.
    """
    size = pixels.shape[1:3]
    changes = {"image_shape": size, "position_embedding_shape": size, "name": None}
    layer = type(embeddings).from_config({**embeddings.get_config(), **changes})
    layer.build(pixels.shape)

    table = embeddings.position_embeddings.numpy()[0]
    side = round((len(table) - 1) ** 0.5)
    taps = _cubic_taps(side, size[0] // embeddings.patch_size)
    table = np.concatenate([table[:1], np.kron(taps, taps) @ table[1:]])[None].astype(np.float32)
    for new, old in zip(layer.weights, embeddings.weights, strict=True):
        new.assign(table if "position_embeddings" in new.name else old)
    return layer(standardize(pixels))


def _cubic_taps(old: int, new: int) -> np.ndarray:
    """Return PyTorch's bicubic weights (new, old): a = −0.75, half-pixel centres, clamped edges."""
    centres = ((np.arange(new) + 0.5) * old / new - 0.5)[:, None]
    cells = np.floor(centres).astype(int) + np.arange(-1, 3)
    x = np.abs(centres - cells)
    values = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    # In float64, so that the table and with it the cache's key do not depend on the BLAS kernel.
    taps = np.zeros((new, old))
    np.add.at(taps, (np.arange(new)[:, None], cells.clip(0, old - 1)), values)
    return taps
