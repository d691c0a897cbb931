"""The library's log records, as bars on a terminal and as a few plain lines elsewhere."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING, TextIO

from rich import progress
from rich.console import Console, RenderableType
from rich.spinner import Spinner

from .text import visible

if TYPE_CHECKING:
    from keras_cooc.system.progress import Task

# In seconds: a step gets no bar or line until it has lasted this long.
BAR_AFTER = 1.0
LINE_AFTER = 5.0
LINE_EVERY = 30.0


class _Bars(progress.Progress):
    """A bar for each step that has lasted, or else a spinner. Neither leaves a trace."""

    def __init__(self, console: Console) -> None:
        self.spinner = Spinner("dots", "Working", style="progress.spinner")
        super().__init__(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(30),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(compact=True),
            progress.TextColumn("left"),
            console=console,
            get_time=monotonic,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def get_renderables(self) -> Iterable[RenderableType]:
        lasting = [task for task in self.tasks if (task.elapsed or 0) >= BAR_AFTER]
        yield self.make_tasks_table(lasting) if lasting else self.spinner


@dataclass
class _Step:
    bar: progress.TaskID
    next_line: float


class Display(logging.Handler):
    """Shows progress, notes and warnings on `stream`."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self.console = Console(
            file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._animated = stream.isatty() and self.console.is_interactive
        self._bars = _Bars(self.console)
        self._steps: dict[int, _Step] = {}

    def start(self) -> None:
        if self._animated:
            self._bars.start()

    def stop(self) -> None:
        """Take the bars off the screen. Notes and warnings still show."""
        self._bars.live.stop()

    def emit(self, record: logging.LogRecord) -> None:
        if task := getattr(record, "task", None):
            self._advance(task)
        elif record.levelno >= logging.WARNING:
            self.console.print(f"Warning: {visible(record.getMessage())}", style="yellow")
        elif record.levelno >= logging.INFO:
            self.console.print(visible(record.getMessage()))

    def _advance(self, task: "Task") -> None:
        now, description = monotonic(), visible(task.description)
        if id(task) not in self._steps:
            bar = self._bars.add_task(description, total=task.total)
            self._steps[id(task)] = _Step(bar, now + LINE_AFTER)
        step = self._steps[id(task)]
        self._bars.update(step.bar, completed=task.done)
        if task.finished:
            self._bars.remove_task(self._steps.pop(id(task)).bar)
        elif not self._animated and now >= step.next_line:
            step.next_line = now + LINE_EVERY
            seconds = next(each for each in self._bars.tasks if each.id == step.bar).time_remaining
            left = f", {timedelta(seconds=seconds)} left" if seconds else ""
            self.console.print(f"{description}: {task.done} of {task.total}{left}")
