"""From a photo or a feature map to a list of patches."""

from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf


@keras.saving.register_keras_serializable(package="keras_cooc")
class EachPatch(keras.layers.Layer):
    """Enlarge each patch of square images to their full size, and run a network on it.

    Maps (batch, side, side, 3) to (batch, steps, steps, features).

    Args:
        network: From images to vectors (batch, features).
        size: A patch's side, in pixels.
        steps: How many patches there are each way, evenly spaced from edge to edge.
    """

    def __init__(self, network: keras.Model, size: int, steps: int, **kwargs: Any) -> None:
        # Under mixed precision the network should get exact pixels, as it does from a whole photo.
        super().__init__(**{**kwargs, "autocast": False})
        self.network = network
        self.size = size
        self.steps = steps

    def call(self, images: tf.Tensor) -> tf.Tensor:
        side = images.shape[1]
        starts = np.linspace(0, side - self.size, self.steps).round().astype(np.int32)
        corners = tf.constant([(0, top, left, 0) for top in starts for left in starts], tf.int32)

        def describe(corner: tf.Tensor) -> tf.Tensor:
            patches = tf.slice(images, corner, [-1, self.size, self.size, 3])
            return tf.cast(self.network(tf.image.resize(patches, (side, side))), tf.float32)

        # One place at a time needs no more memory than the whole photos do.
        vectors = tf.map_fn(
            describe, corners, fn_output_signature=tf.float32, parallel_iterations=1
        )
        shape = self.compute_output_shape(images.shape)
        return tf.reshape(tf.transpose(vectors, [1, 0, 2]), [-1, *shape[1:]])

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], self.steps, self.steps, self.network.output.shape[1])

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        return {**super().get_config(), "network": network, "size": self.size, "steps": self.steps}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(
            **{**config, "network": keras.saving.deserialize_keras_object(config["network"])}
        )


@keras.saving.register_keras_serializable(package="keras_cooc")
class PatchList(keras.layers.Layer):
    """List the most salient of a grid of patches (batch, h, w, d) as (batch, patches, d).

    Args:
        share: How many to keep: those whose `saliency` (batch, h, w, 1) is highest.
        xy: Append each patch's place in the grid, from −1 to 1 each way.
    """

    def __init__(self, share: float = 1.0, xy: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.share = share
        self.xy = xy

    def call(self, grid: tf.Tensor, saliency: tf.Tensor) -> tf.Tensor:
        _, height, width, size = grid.shape
        patches = tf.reshape(grid, [-1, height * width, size])
        if self.xy:
            places = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
            places = tf.constant(np.stack(places, -1).reshape(-1, 2), patches.dtype)
            patches = tf.concat([patches, places + tf.zeros_like(patches[..., :1])], axis=-1)
        kept = self.compute_output_shape(grid.shape)[1]
        best = tf.math.top_k(tf.reshape(saliency, [-1, height * width]), kept)
        return tf.gather(patches, best.indices, batch_dims=1)

    def compute_output_shape(self, grid_shape: tuple) -> tuple:
        batch, height, width, size = grid_shape
        return (batch, max(1, round(self.share * height * width)), size + 2 * self.xy)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "share": self.share, "xy": self.xy}
