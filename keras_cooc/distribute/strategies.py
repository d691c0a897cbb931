"""Finding the `tf.distribute` strategy that a fit should use, with no flags."""

import ctypes
import functools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import tensorflow as tf

from keras_cooc.distribute.devices import ALONE, Devices
from keras_cooc.errors import DeviceError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SUPPORTED = (
    tf.distribute.MirroredStrategy,
    tf.distribute.MultiWorkerMirroredStrategy,
    tf.distribute.OneDeviceStrategy,
)
# What a collective operation raises, by the moment at which the other worker went.
_LOST_WORKER = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


def distribute(work: Callable[[Devices], T]) -> T:
    """Call `work` with the caller's strategy, or else TF_CONFIG's, or else all local devices."""
    if not tf.distribute.has_strategy():
        return _watch(work, _cluster() or _local())
    strategy = tf.distribute.get_strategy()
    if not isinstance(strategy, _SUPPORTED):
        names = ", ".join(kind.__name__ for kind in _SUPPORTED)
        raise DeviceError(f"The strategy must be one of {names}; got {type(strategy).__name__}.")
    # A scope would mirror every variable, and the one way out of it is into another thread.
    return _in_thread(lambda: _watch(work, Devices(strategy)))


def _watch(work: Callable[[Devices], T], devices: Devices) -> T:
    try:
        return work(devices)
    except _LOST_WORKER as error:
        if devices.workers == 1:
            raise
        raise DeviceError(
            "Another worker has stopped or cannot be reached; its own output may say why. Start "
            "the same command again on every machine, and the fit resumes."
        ) from error


def _local() -> Devices:
    found = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return Devices(tf.distribute.MirroredStrategy(found)) if len(found) > 1 else ALONE


def _cluster() -> Devices | None:
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    try:
        cluster = resolver.cluster_spec()
        workers = sum(map(cluster.num_tasks, cluster.jobs))
        if workers < 2:
            return None
        if others := set(cluster.jobs) - {"chief", "worker"}:
            raise ValueError(f"only chief and worker jobs take part, not {min(others)}")
        cluster.task_address(resolver.task_type, resolver.task_id)
    except (AttributeError, TypeError, ValueError) as error:
        raise DeviceError(f"TF_CONFIG does not name a cluster and a task in it: {error}") from None
    return _join(workers)


@functools.cache  # a process can join only once
def _join(workers: int) -> Devices:
    logger.info("Waiting for all %d workers of TF_CONFIG", workers)
    try:
        # The wait is in C++, where the main thread would be deaf to Ctrl-C.
        return Devices(_in_thread(tf.distribute.MultiWorkerMirroredStrategy))
    except RuntimeError as error:
        raise DeviceError(
            "TensorFlow has run already, so it is too late to join TF_CONFIG's cluster. Create a "
            "tf.distribute.MultiWorkerMirroredStrategy first of all, and call fit in its scope."
        ) from error
    except tf.errors.OpError as error:
        reason = error.message.strip().splitlines()[0]
        raise DeviceError(f"Cannot join TF_CONFIG's cluster: {reason}") from error


def _in_thread(function: Callable[[], T]) -> T:
    """Call `function` in a new thread, and pass Ctrl-C on to it."""
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=call, daemon=True)
    try:
        thread.start()
        return outcome.result()
    except KeyboardInterrupt:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
        )
        raise
