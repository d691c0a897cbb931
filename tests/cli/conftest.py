import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from keras_cooc_cli.main import main


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    """Run the command in this process, which spares starting TensorFlow."""

    def run(*words, status=0):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def refused(run):
    """Run a command that must fail with one message and no result, and return the message."""

    def refused(*words, status=1):
        result = run(*words, status=status)
        assert result.stdout == ""
        assert result.stderr.count("Error: ") == 1
        assert result.stderr.splitlines()[-1].startswith("Error: ")
        return result.stderr.splitlines()[-1]

    return refused


@pytest.fixture
def spawn():
    """Start the command as users do, or, given `before`, after running that code."""
    processes = []

    def spawn(*words, before="", **variables):
        env = {name: x for name, x in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
        script = f"{before}\nfrom keras_cooc_cli.main import main\nmain()"
        entry = ["-c", script] if before else ["-m", "keras_cooc_cli"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *entry, *map(str, words)]
        processes.append(subprocess.Popen(command, env=env | variables, **pipes))
        return processes[-1]

    yield spawn
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def tiny_flags(tiny_options):
    return [
        f"--no-{name}" if value is False else f"--{name.replace('_', '-')}={value}"
        for name, value in tiny_options.items()
    ]


@pytest.fixture
def photo(tiny_photos):
    return min((tiny_photos / "test").rglob("*.jpg"))


@pytest.fixture
def loaded(monkeypatch, _tiny_classifier):
    """Let each command find the tiny model in memory, which spares a second a test."""
    from keras_cooc import Classifier

    monkeypatch.setattr(Classifier, "load", lambda path: _tiny_classifier)
    return _tiny_classifier.folder


@pytest.fixture(scope="session")
def _tiny_classifier(tiny_model):
    import keras_cooc

    return keras_cooc.load(tiny_model)


@pytest.fixture
def model_copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "copy")
