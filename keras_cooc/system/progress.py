"""Progress as log records, so that the library never prints and the command can draw bars."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

logger = logging.getLogger(__name__)


@dataclass
class Task:
    """A long step. Each record of this module's logger carries one as `record.task`."""

    description: str
    total: int
    done: int = 0
    finished: bool = False


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each number of further units done."""
    task = Task(description, total)

    def advance(units: int) -> None:
        task.done += units
        logger.debug("%s: %d of %d", description, task.done, total, extra={"task": task})

    advance(0)
    try:
        yield advance
    finally:
        task.finished = True
        advance(0)
