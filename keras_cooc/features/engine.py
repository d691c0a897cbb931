"""Running a backbone as fast as this machine can: the device, the precision and XLA."""

import functools
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_cooc.distribute.devices import ALONE, Arrays, Devices
from keras_cooc.errors import DeviceError
from keras_cooc.layers import TransformerBlock
from keras_cooc.system.keras_settings import keras_defaults

logger = logging.getLogger(__name__)

# Photos at a time on each device, while memory allows.
BATCH = 8
# A processor takes them in smaller lots, whose activations stay in its cache.
_PROCESSOR_BATCH = 4
# Below this many photos, XLA is not worth its start.
MANY_PHOTOS = 100

_CPUINFO = Path("/proc/cpuinfo")
# The instruction sets without AVX-512 BF16 to which a user can hold oneDNN.
_BELOW_BFLOAT16 = re.compile(r"SSE41|AVX|AVX2\w*|AVX512_CORE(_VNNI)?", re.IGNORECASE)
_tracing = threading.Lock()
_KEEP_THEIR_PRECISION = (keras.Model, keras.layers.Normalization, keras.layers.Rescaling)


@functools.cache
def fast_policy() -> str:
    """Return the Keras dtype policy that pays on this machine."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        oldest = min(each.get("compute_capability", (0, 0)) for each in details)
        return "mixed_bfloat16" if oldest >= (8, 0) else "float32"
    # Without both the instructions and oneDNN, bfloat16 is several times slower than float32.
    native = _CPUINFO.exists() and "avx512_bf16" in _CPUINFO.read_text()
    ceiling = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or ""
    allowed = not _BELOW_BFLOAT16.fullmatch(ceiling)
    onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return "mixed_bfloat16" if native and allowed and onednn else "float32"


def xla_pays() -> bool:
    """Return whether there is a GPU. On a processor, oneDNN's kernels are faster than XLA's."""
    return bool(tf.config.get_visible_devices("GPU"))


def describe(devices: Devices = ALONE) -> str:
    """Name the devices and the precision."""
    return f"{devices}, in {fast_policy().replace('_', ' ')}"


class _ForThisThread(keras.DTypePolicy):
    """A policy under which every other thread computes as it did before."""

    def __init__(self, name: str, before: keras.DTypePolicy) -> None:
        super().__init__(name)
        self._before, self._thread = before, threading.get_ident()

    @property
    def compute_dtype(self) -> str:
        ours = threading.get_ident() == self._thread
        return super().compute_dtype if ours else self._before.compute_dtype


@contextmanager
def precision(model: keras.Model, policy: str) -> Iterator[None]:
    """Make `model` compute under `policy` for a while, in this thread. Its weights stay float32.

    In a transformer only the blocks change: the rest keeps its precision at little cost in speed.
    """
    layers = _blocks(model) or list(_layers(model))
    with _tracing:
        before = [layer.dtype_policy for layer in layers]
        try:
            for layer in layers:
                if layer.dtype_policy.name != policy and not isinstance(
                    layer, _KEEP_THEIR_PRECISION
                ):
                    layer.dtype_policy = _ForThisThread(policy, layer.dtype_policy)
            yield
        finally:
            for layer, old in zip(layers, before, strict=True):
                layer.dtype_policy = old


def keep_rounding(backbone: keras.Model) -> None:
    """Round a transformer's weights for good, as this machine does when it runs them.

    A head learns from the rounded network, so an export of that one agrees with it better.
    """
    low = keras.DTypePolicy(fast_policy()).compute_dtype
    for weight in (weight for block in _blocks(backbone) for weight in block.weights):
        weight.assign(tf.cast(tf.cast(weight, low), weight.dtype))


class Engine:
    """A backbone made ready for a job on a known number of photos.

    Calling it maps up to `batch` squares of pixels to their float32 features, on all of this
    worker's `devices`.

    Low precision magnifies any change in the order of the sums. So then every job runs one graph
    at one batch size, and a photo's features do not depend on its company.
    """

    def __init__(self, backbone: keras.Model, photos: int, devices: Devices = ALONE) -> None:
        self.backbone, self.devices = backbone, devices
        self.policy = fast_policy()
        eager, self.xla = self.kind(photos)
        self.eager = eager and not devices.local
        self.batch = BATCH * max(1, len(devices.local))
        if not (devices.local or xla_pays()):
            self.batch = _PROCESSOR_BATCH
        self._at_once = self.batch
        self.read_weights()
        self._function = self._compile()

    @staticmethod
    def kind(photos: int) -> tuple[bool, bool]:
        """Return whether a job on this many photos needs no graph, and whether it takes XLA."""
        exact = fast_policy() == "float32"
        return exact and photos <= BATCH, xla_pays() and (photos >= MANY_PHOTOS or not exact)

    def read_weights(self) -> None:
        """Take the backbone's weights as they are now, for all later calls.

        XLA cannot read another device's variables, and it is slow to copy them at every call, or
        to round a transformer's.
        """
        rounded = {id(weight) for block in _blocks(self.backbone) for weight in block.weights}
        low = keras.DTypePolicy(self.policy).compute_dtype
        self._weights = self.devices.copies(
            [tf.cast(x, low if id(x) in rounded else x.dtype) for x in self.backbone.variables]
        )

    def __call__(self, pixels: np.ndarray) -> Arrays:
        while True:
            size = self._at_once
            starts = range(0, len(pixels), size)
            try:
                return _concatenate([self._run(pixels[at : at + size], size) for at in starts])
            except tf.errors.ResourceExhaustedError:
                self._shrink(size)

    def _run(self, pixels: np.ndarray, size: int) -> Arrays:
        count = len(pixels)
        parts: Sequence[dict[str, tf.Tensor]]
        if self.eager:
            with keras_defaults():
                parts = [self.backbone(pixels)]
        else:
            # XLA compiles each shape anew, and devices take equal parts.
            if count < size and (self.xla or self.devices.local or self.policy != "float32"):
                pixels = np.pad(pixels, [(0, size - count), (0, 0), (0, 0), (0, 0)])
            parts = self._function(pixels, self._weights)
        features = _concatenate([{name: x.numpy() for name, x in part.items()} for part in parts])
        return {name: value[:count] for name, value in features.items()}

    def _shrink(self, size: int) -> None:
        if size <= max(1, len(self.devices.local)):
            raise DeviceError(
                "Not even one photo fits in memory. Close other programs that use the GPU, fit "
                "with a smaller --image-size or --backbone, or set CUDA_VISIBLE_DEVICES=-1 to "
                "work on the CPU."
            ) from None
        if size == self._at_once:  # or else another thread was first
            self._at_once = size // 2
            logger.warning("Short of memory; trying %d photos at a time.", size // 2)

    def _compile(self) -> Callable[[np.ndarray, Any], Sequence[dict[str, tf.Tensor]]]:
        """Return a graph from pixels and weights to each local device's part of the features."""
        graph = functools.partial(tf.function, autograph=False)
        if not self.devices.local:
            weights = [tf.TensorSpec.from_tensor(weight) for weight in self._weights]
            return graph(
                lambda pixels, weights: [self._trace(pixels, weights)],
                input_signature=[tf.TensorSpec(self.backbone.input.shape), weights],
                jit_compile=self.xla,
            )
        replica = graph(self._trace, jit_compile=self.xla)
        return graph(lambda *arguments: self.devices.run(lambda *part: replica(*part), *arguments))

    def _trace(self, pixels: tf.Tensor, weights: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        with (
            keras_defaults(),
            precision(self.backbone, self.policy),
            keras.StatelessScope() as scope,
        ):
            # The scope's constructor would cast each value back to its variable's type.
            for update in zip(self.backbone.variables, weights, strict=True):
                scope.add_update(update)
            return {name: tf.cast(x, tf.float32) for name, x in self.backbone(pixels).items()}


def _concatenate(parts: Sequence[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _blocks(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in _layers(model) if isinstance(layer, TransformerBlock)]


def _layers(root: keras.Layer) -> Iterator[keras.Layer]:
    """Yield `root` and every layer within it, once each."""
    seen, stack = set(), [root]
    while stack:
        layer = stack.pop()
        if isinstance(layer, keras.Layer) and id(layer) not in seen:
            seen.add(id(layer))
            yield layer
            stack += layer.layers if isinstance(layer, keras.Model) else vars(layer).values()
