"""The devices and machines that share a fit, through `tf.distribute`.

Every worker runs the whole fit, and they divide its costly steps. Models are built outside the
strategy's scope, so their variables are plain ones, whatever they were fitted on.
"""

import hashlib
import io
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from keras_cooc.errors import DeviceError

Arrays = dict[str, np.ndarray]
T = TypeVar("T")

# Messages travel as words of a type that the collectives take on every kind of device.
_WORD = np.dtype(np.int64)


class Devices:
    """One worker's view of a strategy. Without one, it is alone on TensorFlow's default device.

    All workers must call the methods that communicate in the same order, from one thread.

    Attributes:
        local: The names of this worker's devices; none without a strategy.
        replicas: How many devices all workers have together.
        workers: How many processes share the fit.
        worker: This one's number among them. The chief's is 0.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self._strategy: Any = strategy
        self.local: tuple[str, ...] = ()
        self.replicas, self.workers, self.worker = 1, 1, 0
        if strategy is not None:
            self.local = strategy.extended.worker_devices
            self.replicas = strategy.num_replicas_in_sync
            self.workers = self.replicas // len(self.local)
            numbers = self._each(lambda context: context.replica_id_in_sync_group)
            self.worker = int(strategy.experimental_local_results(numbers)[0]) // len(self.local)
            signature = [[tf.TensorSpec([None], _WORD)] * len(self.local)]
            self._gather = tf.function(self._join, input_signature=signature, autograph=False)

    def __str__(self) -> str:
        names = self.local or [gpu.name for gpu in tf.config.list_logical_devices("GPU")[:1]]
        gpu = any(tf.DeviceSpec.from_string(name).device_type == "GPU" for name in names)
        if len(names) > 1:
            here = f"{len(names)} {'GPUs' if gpu else 'logical CPUs'}"
        else:
            here = "one GPU" if gpu else "the CPU"
        return here if self.workers == 1 else f"{here} of each of {self.workers} workers"

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    def owner(self, name: object) -> int:
        """Return the number of the worker whose share holds the thing of this name."""
        return int.from_bytes(_digest(name)) % self.workers if self.workers > 1 else 0

    def scope(self) -> AbstractContextManager:
        """Make the strategy current, for code that looks for it and creates no variables."""
        return self._strategy.scope() if self.local else nullcontext()

    def copies(self, tensors: list[tf.Tensor]) -> Any:
        """Put `tensors` on each local device, as a further argument for `run`."""
        if not self.local:
            return tensors
        copies = []
        for device in self.local:
            with tf.device(device):
                copies.append([tf.identity(tensor) for tensor in tensors])
        return self._scatter(copies)

    def run(self, function: Callable[..., T], batch: Any, *arguments: Any) -> Sequence[T]:
        """In a graph, call `function` on each local device, with an equal part of `batch`."""
        if not self.local:
            return [function(batch, *arguments)]
        host = tf.DeviceSpec.from_string(self.local[0]).replace(device_type="CPU", device_index=0)
        with tf.device(host.to_string()):
            splits = [tf.split(tensor, len(self.local)) for tensor in tf.nest.flatten(batch)]
        parts = [tf.nest.pack_sequence_as(batch, part) for part in zip(*splits, strict=True)]
        results = self._strategy.run(function, (self._scatter(parts), *arguments))
        return self._strategy.experimental_local_results(results)

    def total(self, tensors: T) -> T:
        """Within `run`, return each tensor's sum over the devices of all workers."""
        if not self.local:
            return tensors
        return tf.distribute.get_replica_context().all_reduce("sum", tensors)

    def exchange(self, arrays: Arrays) -> list[Arrays]:
        """Send arrays of any shapes to all workers, and return each one's, in their order."""
        if self.workers == 1:
            return [arrays]
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **arrays)
        size = file.tell()
        file.write(bytes(-size % _WORD.itemsize))
        words = np.concatenate([[size], np.frombuffer(file.getbuffer(), _WORD)])
        words = self._gather(np.array_split(words, len(self.local))).numpy()

        received = []
        while len(words):
            size, words = words[0], words[1:]
            received.append(dict(np.load(io.BytesIO(words.view(np.uint8)[:size].data))))
            words = words[-(-size // _WORD.itemsize) :]
        return received

    def ask_chief(self, function: Callable[[], T]) -> T:
        """Call `function` on the chief alone, and give all workers its result, through JSON.

        Two kinds of processor round differently, and workers must never decide differently.
        """
        if self.workers == 1:
            return function()
        text = json.dumps(function() if self.is_chief else None)
        return json.loads(self.exchange({"text": np.array(text.encode())})[0]["text"].item())

    def follow_chief(self, variables: Sequence[keras.Variable]) -> None:
        """Give `variables` the values that they have on the chief."""
        if self.workers > 1:
            sent = variables if self.is_chief else []
            values = self.exchange({f"v{at}": each.numpy() for at, each in enumerate(sent)})[0]
            for variable, value in zip(variables, values.values(), strict=True):
                variable.assign(value)

    def require_same(
        self, what: str, value: object, variables: Sequence[keras.Variable] = ()
    ) -> None:
        """Stop all workers unless they have one `value`, and but for rounding one `variables`."""
        if self.workers == 1:
            return
        norms = [np.linalg.norm(variable.numpy()) for variable in variables]
        mine = {"digest": np.array(_digest(value)), "norms": np.array(norms)}
        chief, *others = self.exchange(mine)
        for number, other in enumerate(others, 1):
            if other["digest"] != chief["digest"] or not np.allclose(
                other["norms"], chief["norms"], rtol=1e-3
            ):
                raise DeviceError(
                    f"Worker {number} and the chief differ in {what}. Run the same command on "
                    "every machine, each with its own copy of the same files."
                )

    def _join(self, parts: list[tf.Tensor]) -> tf.Tensor:
        return self._strategy.gather(self._scatter(parts), axis=0)

    def _scatter(self, parts: Sequence[Any]) -> Any:
        return self._each(lambda context: parts[context.replica_id_in_sync_group % len(parts)])

    def _each(self, function: Callable[[Any], Any]) -> Any:
        return self._strategy.experimental_distribute_values_from_function(function)


ALONE = Devices()


def grow_memory() -> None:
    """Take GPU memory as it is needed and not all at once, unless the user has chosen already."""
    gpus = tf.config.get_visible_devices("GPU")
    if all(
        tf.config.experimental.get_memory_growth(gpu) is None
        and not tf.config.get_logical_device_configuration(gpu)
        for gpu in gpus
    ):
        with suppress(RuntimeError):  # their own code has started the GPUs
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)


def _digest(value: object) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()
