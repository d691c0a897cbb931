"""Turning checkpoints in Hugging Face's layout into the layers of `layers/transformer.py`.

Nothing is approximated. A network reads its tokens only through layer normalisations, which
ignore a token's mean, so all that adds to the tokens is centred once, here.
"""

from abc import ABC, abstractmethod

import keras
import numpy as np

from keras_cooc.backbones.positions import resized
from keras_cooc.backbones.weights import Weights
from keras_cooc.layers.affine import Affine, dense
from keras_cooc.layers.transformer import EPSILON, AttentionPooling, Tokens, TransformerBlock


class Checkpoint(ABC):
    """A pretrained vision transformer. Each method returns new layers.

    Attributes:
        depth, heads, width, patch: Its sizes.
        leading: How many tokens come before the patches'.
    """

    depth: int
    heads: int
    width: int
    patch: int
    leading: int
    _arrays: dict[str, np.ndarray]

    @abstractmethod
    def embedding(self, side: int) -> list[keras.Layer]:
        """Return the layers from a normalised square of `side` pixels to tokens."""

    @abstractmethod
    def block(self, index: int) -> TransformerBlock:
        """Return one of the `depth` blocks."""

    @abstractmethod
    def norm(self) -> keras.Layer:
        """Return the normalisation that follows the last block."""

    def _embedding(
        self, side: int, projection: str, first: np.ndarray, positions: np.ndarray
    ) -> list[keras.Layer]:
        kernel, bias = self._pair(projection)
        patches = keras.layers.Conv2D(
            self.width, self.patch, self.patch, use_bias=False, kernel_initializer="zeros"
        )
        cells, table = side // self.patch, np.concatenate([first, positions + bias])
        return [
            _filled(patches, (side, side, 3), _centred(kernel.transpose(2, 3, 1, 0))),
            _filled(Tokens(self.leading), (cells, cells, self.width), _centred(table)),
        ]

    def _block(
        self, qkv: list[Affine], out: Affine, up: Affine, down: Affine, approximate: bool = False
    ) -> TransformerBlock:
        query, key, value = qkv
        # The keys' bias adds the same to all of a query's logits, which only costs them precision.
        key = key[0], np.zeros_like(key[1])
        scale = (self.width // self.heads) ** -0.5
        joined = [np.hstack([q * scale, k, v]) for q, k, v in zip(query, key, value, strict=True)]
        layer = TransformerBlock(self.heads, len(up[1]), approximate)
        return _filled(layer, (None, self.width), *joined, *out, *up, *down)

    def _norm(self, name: str, tokens: tuple = (None,)) -> keras.Layer:
        layer = keras.layers.LayerNormalization(epsilon=EPSILON)
        return _filled(layer, (*tokens, self.width), *self._pair(name))

    def _pair(self, name: str) -> Affine:
        return self._arrays[f"{name}.weight"], self._arrays[f"{name}.bias"]

    def _after_norm(self, name: str, norm: str) -> Affine:
        (weight, bias), (gain, shift) = self._pair(name), self._pair(norm)
        # BLAS would round differently on each machine, and the cache's key hashes these values.
        return (weight * gain).T, bias + (weight * shift).sum(1)

    def _onto_tokens(self, name: str, scale: str | None = None) -> Affine:
        weight, bias = self._pair(name)
        gain = self._arrays[f"{scale}.lambda1"] if scale else 1
        return _centred(weight.T * gain), _centred(bias * gain)


class Dinov2(Checkpoint):
    """DINOv2 (Oquab et al., 2023), with or without registers (Darcet et al., 2023)."""

    def __init__(self, weights: Weights) -> None:
        config, kind = weights.config, weights.config["model_type"]
        self.depth, self.heads = config["num_hidden_layers"], config["num_attention_heads"]
        self.width, self.patch = config["hidden_size"], config["patch_size"]
        # A fine-tuned classifier holds the network under a prefix.
        self._arrays = weights.arrays(f"{kind}.")
        none = np.zeros((1, 0, self.width), np.float32)
        self._registers = self._arrays.get("embeddings.register_tokens", none)[0]
        self._antialias = kind == "dinov2_with_registers"
        self.leading = 1 + len(self._registers)

    def embedding(self, side: int) -> list[keras.Layer]:
        table = self._arrays["embeddings.position_embeddings"][0]
        class_token = table[:1] + self._arrays["embeddings.cls_token"][0]
        return self._embedding(
            side,
            "embeddings.patch_embeddings.projection",
            np.concatenate([class_token, self._registers]),
            resized(table[1:], side // self.patch, self._antialias),
        )

    def block(self, index: int) -> TransformerBlock:
        at = f"encoder.layer.{index}"
        return self._block(
            [
                self._after_norm(f"{at}.attention.attention.{name}", f"{at}.norm1")
                for name in ("query", "key", "value")
            ],
            self._onto_tokens(f"{at}.attention.output.dense", f"{at}.layer_scale1"),
            self._after_norm(f"{at}.mlp.fc1", f"{at}.norm2"),
            self._onto_tokens(f"{at}.mlp.fc2", f"{at}.layer_scale2"),
        )

    def norm(self) -> keras.Layer:
        return self._norm("layernorm")


class Siglip(Checkpoint):
    """The image tower of SigLIP, or of SigLIP 2 at a fixed size (Tschannen et al., 2025)."""

    leading = 0

    def __init__(self, weights: Weights) -> None:
        # A checkpoint leaves out the sizes that are those of the base model.
        config = weights.config.get("vision_config", weights.config)
        self.depth = config.get("num_hidden_layers", 12)
        self.heads = config.get("num_attention_heads", 12)
        self.width, self.patch = config.get("hidden_size", 768), config.get("patch_size", 16)
        self._arrays = weights.arrays("vision_model.")

    def embedding(self, side: int) -> list[keras.Layer]:
        table = self._arrays["embeddings.position_embedding.weight"]
        positions = resized(table, side // self.patch)
        return self._embedding(side, "embeddings.patch_embedding", table[:0], positions)

    def block(self, index: int) -> TransformerBlock:
        at = f"encoder.layers.{index}"
        return self._block(
            [self._after_norm(f"{at}.self_attn.{x}_proj", f"{at}.layer_norm1") for x in "qkv"],
            self._onto_tokens(f"{at}.self_attn.out_proj"),
            self._after_norm(f"{at}.mlp.fc1", f"{at}.layer_norm2"),
            self._onto_tokens(f"{at}.mlp.fc2"),
            approximate=True,
        )

    def norm(self) -> keras.Layer:
        return self._norm("post_layernorm")

    def pool(self, tokens: keras.KerasTensor) -> keras.KerasTensor:
        """Return the image's vector, given its last tokens after `norm`."""
        query, key, value = np.split(self._arrays["head.attention.in_proj_weight"], 3)
        query_bias, _, value_bias = np.split(self._arrays["head.attention.in_proj_bias"], 3)
        asked = (query * self._arrays["head.probe"][0]).sum(1) + query_bias
        by_head = (self.heads, -1, self.width)
        probes = (asked[:, None] * key).reshape(by_head).sum(1) / (self.width // self.heads) ** 0.5
        pooling = AttentionPooling(self.heads)
        pooled = _filled(pooling, (None, self.width), probes, value.reshape(by_head))(tokens)

        out, out_bias = self._pair("head.attention.out_proj")
        pooled = _dense(out, out_bias + (out * value_bias).sum(1))(pooled)
        hidden = _dense(*self._pair("head.mlp.fc1"))(
            self._norm("head.layernorm", tokens=())(pooled)
        )
        hidden = keras.ops.gelu(hidden, approximate=True)
        return pooled + _dense(*self._pair("head.mlp.fc2"))(hidden)


def _dense(weight: np.ndarray, bias: np.ndarray) -> keras.Layer:
    return dense((weight.T, bias))


def _filled(layer: keras.Layer, shape: tuple, *weights: np.ndarray) -> keras.Layer:
    layer.build((None, *shape))
    layer.set_weights(weights)
    return layer


def _centred(array: np.ndarray) -> np.ndarray:
    return array - array.mean(-1, keepdims=True)
