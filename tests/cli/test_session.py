import errno
import io
import logging
import os
import signal

import pytest
import tensorflow as tf

import keras_cooc
from keras_cooc.system.progress import Task
from keras_cooc_cli import display
from keras_cooc_cli.text import cell, command, visible

# A library that is noisy in every way, and has a thread that never ends, as a download has.
STUCK = """
import os, sys, threading, time, warnings, keras_cooc

def fit(*_, **__):
    os.write(2, b"from C++")
    print("chatter")
    warnings.warn("deprecated")
    threading.Thread(target=time.sleep, args=[600]).start()
    try:
        os.write(1, b"at work\\n")
        time.sleep(600)
    finally:
        time.sleep(600)

keras_cooc.fit = fit
"""


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (MemoryError(), "--batch-size"),
        (tf.errors.ResourceExhaustedError(None, None, "OOM when allocating\n" * 9), "--batch-size"),
        (OSError(errno.ENOSPC, "No space left on device", "a.npz"), "a.npz: No space left"),
        (keras_cooc.CoocError("Cannot read \x1b[2J."), "Cannot read \\x1b[2J."),
    ],
)
def test_what_a_user_can_mend_is_one_line(refused, monkeypatch, error, advice):
    monkeypatch.setattr(keras_cooc, "fit", raising(error))
    assert advice in refused("fit", "demo")


def test_a_bug_keeps_its_traceback(run, monkeypatch):
    monkeypatch.setattr(keras_cooc, "fit", raising(KeyError("bug")))
    with pytest.raises(KeyError):
        run("fit", "demo")


def raising(error):
    def fit(*_, **__):
        raise error

    return fit


def test_ctrl_c_waits_for_nothing_and_no_noise_gets_through(spawn):
    # A shell makes the jobs that it runs in the background ignore the signal.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = spawn("fit", "demo", before=listen + STUCK, TF_CPP_MIN_LOG_LEVEL="3")
    assert process.stdout.readline() == "at work\n"
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT
    assert out == ""
    assert err.endswith("Stopped. The same command resumes from here.\n")
    assert not any(noise in err for noise in ("C++", "chatter", "deprecated", "Traceback"))


def test_a_closed_pipe_is_quiet(spawn, tiny_model, photo):
    process = spawn("predict", tiny_model, photo, "--format=csv")
    process.stdout.close()
    assert process.stderr.read() == ""
    assert process.wait() == 1


class Terminal(io.StringIO):
    def isatty(self):
        return True


def step(stream, monkeypatch, seconds):
    """Show a step of a hundred units that takes `seconds`, and return what was written."""
    now = [0.0]
    monkeypatch.setattr(display, "monotonic", lambda: now[0])
    monkeypatch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "100"})
    shown, task = display.Display(stream), Task("Reading [red]", 100)
    shown.start()
    for done in range(101):
        now[0], task.done, task.finished = seconds * done / 100, done, done == 100
        shown.emit(logging.makeLogRecord({"task": task}))
        if done == 50:
            shown.stop()  # draws the bars a last time
    return stream.getvalue()


def test_a_long_step_is_a_few_lines_when_piped(monkeypatch):
    assert step(io.StringIO(), monkeypatch, seconds=100).splitlines() == [
        "Reading [red]: 5 of 100, 0:01:35 left",
        "Reading [red]: 35 of 100, 0:01:05 left",
        "Reading [red]: 65 of 100, 0:00:35 left",
        "Reading [red]: 95 of 100, 0:00:05 left",
    ]


def test_a_long_step_is_a_bar_on_a_terminal(monkeypatch):
    screen = step(Terminal(), monkeypatch, seconds=100)
    assert all(part in screen for part in ("Reading [red]", "━", "50/100", "00:50", "left"))


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_a_short_step_is_not_shown(monkeypatch, stream):
    assert "Reading" not in step(stream(), monkeypatch, seconds=0.5)


def test_only_what_would_misbehave_is_spelled_out():
    ordinary = "Grünfink 鳥 می\u200cشود 1.05\u202fPM C:\\photos"
    assert visible(ordinary) == cell(ordinary) == ordinary
    assert visible("a\r\x9b\u202e\udce9") == "a\\r\\x9b\\u202e\\xe9"
    assert [cell(text) for text in ("+1", "-1", " =1", "\t=1")] == ["'+1", "'-1", "' =1", "\\t=1"]


def test_a_suggested_command_is_safe_to_paste(tmp_path):
    folder = (tmp_path / "-$(x) y").relative_to(tmp_path)
    assert command("predict", folder) == "keras-cooc predict './-$(x) y'"
