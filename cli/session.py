"""What surrounds every call into the library: a calm terminal, plain errors, and Ctrl-C."""

import errno
import faulthandler
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

import click

from .text import count, visible

logger = logging.getLogger("keras_cooc.cli")

# After Ctrl-C, the seconds allowed for removing half-written files.
_GRACE = 1.0


class Unreadable(click.ClickException):
    """Ends a command that has answered for the other photos."""

    def __init__(self, unreadable: int, photos: int) -> None:
        super().__init__(f"{unreadable:,} of {count(photos, 'photo')} could not be read.")


class Session:
    """Prints results on standard output, which the libraries cannot reach meanwhile."""

    def __init__(self) -> None:
        from .display import Display  # rich takes longer to import than `--help` to answer

        self.display = Display(sys.stderr)
        self._stdout: TextIO = sys.stdout
        if isinstance(self._stdout, io.TextIOWrapper):
            self._stdout.reconfigure(errors="backslashreplace")

    def echo(self, text: str) -> None:
        if self._stdout.isatty():
            self.display.stop()  # bars would be drawn over the results
        click.echo(text, self._stdout)


@contextmanager
def session(interrupted: str = "Stopped.") -> Iterator[Session]:
    """Surround a command's work, from `import keras_cooc` on.

    Args:
        interrupted: What to say after Ctrl-C.
    """
    # Inside another program, the file descriptors and signals are not ours to change.
    own_process = sys.stderr is sys.__stderr__
    if own_process and os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        _mute_descriptor()
    current, pressed = Session(), threading.Event()

    def leave() -> None:
        current.display.stop()
        current.display.console.print(interrupted)
        if own_process:
            signal.raise_signal(signal.SIGINT)  # waits for no thread, and tells the shell why

    def on_interrupt(*_: Any) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        threading.Timer(_GRACE, leave).start()
        raise KeyboardInterrupt

    if own_process and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, on_interrupt)
    try:
        with (
            _showing(current),
            redirect_stdout(sys.__stderr__),
            redirect_stderr(sys.__stderr__),
            _plain_errors(),
        ):
            if own_process:
                from keras_cooc.distribute.devices import grow_memory

                grow_memory()
            yield current
    except BaseException as error:
        # An extension module that is interrupted while it loads raises an error of its own.
        if not (pressed.is_set() or isinstance(error, KeyboardInterrupt)):
            raise
        leave()
        raise click.exceptions.Exit(130) from None


def notice_leftovers(folder: Path) -> None:
    """Name the hidden drafts that killed runs have left in a folder that we write to."""
    for draft in sorted(folder.glob(".partial-*")):
        logger.warning("%s is half-written. Delete it, unless another run is at work.", draft)


def _mute_descriptor() -> None:
    """Send descriptor 2 nowhere, and keep `sys.stderr` on a copy of it.

    TensorFlow, XLA, CUDA and the image decoders write to it from C++, some of them whatever
    TF_CPP_MIN_LOG_LEVEL says.
    """
    sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    faulthandler.enable(sys.stderr, all_threads=False)  # a crash must not be silent


@contextmanager
def _showing(current: Session) -> Iterator[None]:
    library = logging.getLogger("keras_cooc")
    level, propagate = library.level, library.propagate
    library.setLevel(logging.DEBUG)
    library.propagate = False
    library.addHandler(current.display)
    current.display.start()
    try:
        yield
    finally:
        current.display.stop()
        library.removeHandler(current.display)
        library.setLevel(level)
        library.propagate = propagate


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn what a user can mend into one message. Anything else is a bug, and keeps its trace."""
    import tensorflow as tf

    from keras_cooc import CoocError

    try:
        yield
    except CoocError as error:
        raise click.ClickException(visible(error)) from error
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        raise click.ClickException(
            "Out of memory. Close other programs, or fit with a smaller --batch-size, "
            "--image-size or --backbone. CUDA_VISIBLE_DEVICES=-1 moves the work off the GPU."
        ) from error
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        raise click.ClickException(describe(error)) from error


def describe(error: OSError) -> str:
    """Return the system's complaint as a sentence."""
    where = f"{error.filename}: " if error.filename else ""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    advice = " Free some space; `keras-cooc cache list` shows what the cache holds." if full else ""
    return visible(f"{where}{error.strerror or error}.{advice}")
