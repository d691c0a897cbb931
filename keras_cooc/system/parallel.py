"""Streams of work in bounded memory."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of `size` items; the last may be shorter."""
    items = iter(items)
    while batch := list(itertools.islice(items, size)):
        yield batch


def unbatched(batch: Mapping[str, Iterable[T]]) -> Iterator[dict[str, T]]:
    """Yield each row of some named columns."""
    for row in zip(*batch.values(), strict=True):
        yield dict(zip(batch, row, strict=True))


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int = 0) -> Iterator[R]:
    """Like `map`, but threads work a bounded way ahead. 0 threads means one for each core."""
    threads = threads or min(os.cpu_count() or 1, 16)
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class Budget:
    """An amount that threads share. One that needs more than all of it goes alone."""

    def __init__(self, total: int) -> None:
        self._total = self._left = total
        self._changed, self._queue = threading.Condition(), threading.Lock()

    @contextmanager
    def share(self, amount: int) -> Iterator[None]:
        """Wait until `amount` is free, and hold it for a while."""
        amount = min(amount, self._total)
        with self._queue, self._changed:  # so that small shares cannot keep a large one waiting
            self._changed.wait_for(lambda: self._left >= amount)
            self._left -= amount
        try:
            yield
        finally:
            with self._changed:
                self._left += amount
                self._changed.notify()
