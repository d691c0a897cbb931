"""Leaving the caller's process as we found it, where a library gives only a global switch."""

import random
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class Override(Generic[T]):
    """A context in which a process-wide setting has our value. Threads may overlap in it.

    Args:
        read: Returns the setting.
        write: Changes it.
        choose: From the caller's value to ours.
    """

    def __init__(
        self, read: Callable[[], T], write: Callable[[T], None], choose: Callable[[T], T]
    ) -> None:
        self._read, self._write, self._choose = read, write, choose
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._theirs = self._read()
                self._ours = self._choose(self._theirs)
                self._write(self._ours)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            # Any other value is one that the caller has set meanwhile.
            if not self._users and self._read() == self._ours:
                self._write(self._theirs)


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Undo the draws from `random` that Keras makes for each initializer without a seed.

    Keep the context short, for it also undoes what other threads draw meanwhile.
    """
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


@contextmanager
def contained_imports() -> Iterator[None]:
    """Undo what importing TensorFlow and its kin does to `random` and to the warning filters."""
    with random_state_kept(), warnings.catch_warnings():
        yield
