"""Turning a DINOv2 checkpoint in Hugging Face's layout into the layers of `layers/transformer.py`.

Nothing is approximated. The network reads its tokens only through layer normalisations, which
ignore a token's mean, so all that adds to the tokens is centred once, here.
"""

import keras
import numpy as np

from keras_cooc.backbones.weights import Weights
from keras_cooc.layers.transformer import EPSILON, Tokens, TransformerBlock

Affine = tuple[np.ndarray, np.ndarray]


class Checkpoint:
    """The pretrained weights. Each method returns new layers."""

    def __init__(self, weights: Weights) -> None:
        config = weights.config
        if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
            raise ValueError("it is not a small, base or large DINOv2 without registers")
        self.depth, self.heads = config["num_hidden_layers"], config["num_attention_heads"]
        self.width, self.patch = config["hidden_size"], config["patch_size"]
        # A fine-tuned classifier holds the network under a prefix.
        self._arrays = weights.arrays("dinov2.")

    def embedding(self, side: int) -> list[keras.Layer]:
        """Return the layers from a standardised square of `side` pixels to tokens."""
        kernel, bias = self._pair("embeddings.patch_embeddings.projection")
        patches = keras.layers.Conv2D(
            self.width, self.patch, self.patch, use_bias=False, kernel_initializer="zeros"
        )
        cells = side // self.patch
        table = self._arrays["embeddings.position_embeddings"][0]
        first = table[:1] + self._arrays["embeddings.cls_token"][0]
        positions = np.concatenate([first, _resized(table[1:], cells) + bias])
        return [
            _filled(patches, (side, side, 3), _centred(kernel.transpose(2, 3, 1, 0))),
            _filled(Tokens(), (cells, cells, self.width), _centred(positions)),
        ]

    def block(self, index: int) -> TransformerBlock:
        """Return one of the `depth` blocks."""
        at = f"encoder.layer.{index}"
        query, key, value = (
            self._after_norm(f"{at}.attention.attention.{name}", f"{at}.norm1")
            for name in ("query", "key", "value")
        )
        # The keys' bias adds the same to all of a query's logits, which only costs them precision.
        key = key[0], np.zeros_like(key[1])
        scale = (self.width // self.heads) ** -0.5
        qkv = [np.hstack([q * scale, k, v]) for q, k, v in zip(query, key, value, strict=True)]
        out = self._before_scale(f"{at}.attention.output.dense", f"{at}.layer_scale1")
        up = self._after_norm(f"{at}.mlp.fc1", f"{at}.norm2")
        down = self._before_scale(f"{at}.mlp.fc2", f"{at}.layer_scale2")
        layer = TransformerBlock(self.heads, hidden=len(up[1]))
        return _filled(layer, (None, self.width), *qkv, *out, *up, *down)

    def norm(self) -> keras.Layer:
        """Return the normalisation that follows the last block."""
        layer = keras.layers.LayerNormalization(epsilon=EPSILON)
        return _filled(layer, (None, self.width), *self._pair("layernorm"))

    def _pair(self, name: str) -> Affine:
        return self._arrays[f"{name}.weight"], self._arrays[f"{name}.bias"]

    def _after_norm(self, dense: str, norm: str) -> Affine:
        (weight, bias), (gain, shift) = self._pair(dense), self._pair(norm)
        # BLAS would round differently on each machine, and the cache's key hashes these values.
        return (weight * gain).T, bias + (weight * shift).sum(1)

    def _before_scale(self, dense: str, scale: str) -> Affine:
        (weight, bias), gain = self._pair(dense), self._arrays[f"{scale}.lambda1"]
        return _centred(weight.T * gain), _centred(bias * gain)


def _filled(layer: keras.Layer, shape: tuple, *weights: np.ndarray) -> keras.Layer:
    layer.build((None, *shape))
    layer.set_weights(weights)
    return layer


def _centred(array: np.ndarray) -> np.ndarray:
    return array - array.mean(-1, keepdims=True)


def _resized(table: np.ndarray, side: int) -> np.ndarray:
    """Resize a square grid of rows by PyTorch's cubic: a = −0.75, half-pixel centres, clamped.

    TensorFlow's cubic is another, and would move the patch tokens by 10–39%.
    """
    old = round(len(table) ** 0.5)
    centres = ((np.arange(side) + 0.5) * old / side - 0.5)[:, None]
    cells = np.floor(centres).astype(int) + np.arange(-1, 3)
    x = np.abs(centres - cells)
    values = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    # In float64, so that the result does not depend on the BLAS kernel.
    taps = np.zeros((side, old))
    np.add.at(taps, (np.arange(side)[:, None], cells.clip(0, old - 1)), values)
    return (np.kron(taps, taps) @ table).astype(np.float32)
