"""Running a backbone as fast as this machine can: the device, the precision and XLA."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

Arrays = dict[str, np.ndarray]

BATCH = 8
# Below this many photos, compiling costs more than it saves.
MANY_PHOTOS = 100

_PRODUCTS = (
    keras.layers.Conv2D,
    keras.layers.Dense,
    keras.layers.EinsumDense,
    keras.layers.MultiHeadAttention,
)
# Tracing switches the layers' precision for a moment, which no other thread may see.
_tracing = threading.Lock()


@functools.cache
def fast_policy() -> str:
    """Return the Keras dtype policy that pays on this machine."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        oldest = min(each.get("compute_capability", (0, 0)) for each in details)
        return "mixed_bfloat16" if oldest >= (8, 0) else "float32"
    # Without both the instructions and oneDNN, bfloat16 is several times slower than float32.
    cpuinfo = Path("/proc/cpuinfo")
    native = cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return "mixed_bfloat16" if native and onednn else "float32"


def policy_for(photos: int) -> str:
    """Return the dtype policy of a job on this many photos."""
    return fast_policy() if photos >= MANY_PHOTOS else "float32"


def describe(photos: int) -> str:
    """Name the device and the precision of a job on this many photos."""
    gpus = len(tf.config.get_visible_devices("GPU"))
    device = {0: "the CPU", 1: "one GPU"}.get(gpus, f"{gpus} GPUs")
    return f"{device}, in {policy_for(photos).replace('_', ' ')}"


@contextmanager
def precision(model: keras.Model, policy: str) -> Iterator[None]:
    """Make `model` compute under `policy` for a while. Its weights stay float32.

    In a transformer only the matrix products change: the sums that run through the whole network
    keep their precision at no cost in speed.
    """
    layers = list(_layers(model))
    if _is_transformer(model):
        layers = [layer for layer in layers if isinstance(layer, _PRODUCTS)]
    with _tracing:
        before = [layer.dtype_policy for layer in layers]
        try:
            for layer in layers:
                if not isinstance(layer, keras.Model | keras.layers.Rescaling):
                    layer.dtype_policy = policy
            yield
        finally:
            for layer, old in zip(layers, before, strict=True):
                layer.dtype_policy = old


class Engine:
    """A backbone made ready for a job on a known number of photos.

    Calling it maps up to `BATCH` squares of pixels to their float32 features.
    """

    def __init__(self, backbone: keras.Model, photos: int) -> None:
        self.backbone = backbone
        self.policy = policy_for(photos)
        self.eager = photos <= BATCH
        # On a processor XLA speeds up transformers and slows down convolutions.
        gains = _is_transformer(backbone) or bool(tf.config.get_visible_devices("GPU"))
        self.xla = gains and photos >= MANY_PHOTOS
        self._function = tf.function(self._trace, jit_compile=self.xla, autograph=False)

    def __call__(self, pixels: np.ndarray) -> Arrays:
        count = len(pixels)
        if self.eager:
            features = self.backbone(pixels)
        else:
            # One shape means one compilation.
            padding = np.zeros((BATCH - count, *pixels.shape[1:]), pixels.dtype)
            features = self._function(np.concatenate([pixels, padding]))
        return {name: value.numpy()[:count] for name, value in features.items()}

    def _trace(self, pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        with precision(self.backbone, self.policy):
            return {name: tf.cast(x, tf.float32) for name, x in self.backbone(pixels).items()}


def _is_transformer(model: keras.Model) -> bool:
    return any(isinstance(layer, keras.layers.MultiHeadAttention) for layer in _layers(model))


def _layers(root: keras.Layer) -> Iterator[keras.Layer]:
    """Yield `root` and every layer within it, once each."""
    seen, stack = set(), [root]
    while stack:
        layer = stack.pop()
        if isinstance(layer, keras.Layer) and id(layer) not in seen:
            seen.add(id(layer))
            yield layer
            stack += layer.layers if isinstance(layer, keras.Model) else vars(layer).values()
