"""The folder in which a classifier is saved."""

import json
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy

from keras_cooc.errors import ModelError
from keras_cooc.heads.readout import Readout
from keras_cooc.model.record import FORMAT_VERSION, READERS, Record
from keras_cooc.system.process import random_state_kept
from keras_cooc.system.storage import occupied, require_writable, staged, writing

MODEL_FILE = "model.keras"
RECORD_FILE = "record.json"
STATISTICS_FILE = "statistics.safetensors"


def write(
    folder: Path, model: keras.Model, readout: Readout, record: Record, learned: Iterable[str]
) -> None:
    """Write a classifier's parts, whole or not at all."""
    saved = {
        "format_version": FORMAT_VERSION,
        "classes": readout.classes,
        **record.to_json(),
    }
    arrays = {name: np.array(x, order="C") for name, x in readout.statistics.items()}
    arrays["learned"] = np.frombuffer(" ".join(sorted(learned)).encode(), np.uint8)
    with writing(folder, ModelError), staged(folder) as draft:
        draft.mkdir()
        model.save(draft / MODEL_FILE)
        (draft / RECORD_FILE).write_text(json.dumps(saved, indent=1) + "\n")
        (draft / STATISTICS_FILE).write_bytes(safetensors.numpy.save(arrays))


def read(folder: Path) -> tuple[keras.Model, Readout, Record, list[str]]:
    """Return what `write` was given. No code from the folder is run."""
    if not (folder / RECORD_FILE).is_file():
        why = f"it has no {RECORD_FILE}" if folder.is_dir() else "there is no such folder"
        raise ModelError(f"{folder} is not a model made by `keras-cooc fit`: {why}.")
    file = folder / RECORD_FILE
    try:
        saved = json.loads(file.read_bytes())
        if (version := saved.pop("format_version")) > FORMAT_VERSION:
            raise ModelError(
                f"{folder} has format version {version}, and this keras-cooc reads up to "
                f"{FORMAT_VERSION}. Upgrade keras-cooc."
            )
        classes = saved.pop("classes")
        record = READERS[version](saved)

        file = folder / STATISTICS_FILE
        statistics = safetensors.numpy.load_file(file)
        learned = statistics.pop("learned").tobytes().decode().split()

        file = folder / MODEL_FILE
        _check_archive(file)
        with random_state_kept():
            model = keras.saving.load_model(file.resolve(), compile=False, safe_mode=True)
        parts = model.get_layer("head").layers[-3:]
        if model.output["scores"].shape[1] != len(classes):
            raise ValueError(f"it does not have the {len(classes)} classes of {RECORD_FILE}")
    except (ModelError, MemoryError):
        raise
    except Exception as error:  # each reader meets damage with errors of its own
        reason = str(error).strip().partition("\n")[0][:200]
        raise ModelError(f"{file} is missing or damaged: {reason}") from error
    encoder, scorer, decision = parts
    return model, Readout(classes, encoder, scorer, decision, statistics), record, learned


def _check_archive(file: Path) -> None:
    # Keras reads the weights out of order, which skips the archive's own checksums.
    with zipfile.ZipFile(file) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"the checksum of {damaged} is wrong")


def require_vacant(path: str | os.PathLike[str]) -> Path:
    """Return `path` if a model can be saved there without destroying anything."""
    folder = Path(path).expanduser()
    folder = folder.resolve() if folder.exists() else folder
    if occupied(folder):
        raise ModelError(f"{path} already exists. Choose another name, or remove it yourself.")
    if folder == Path.cwd() or os.path.ismount(folder):
        # The model arrives by a rename, which would replace the one and fails on the other.
        raise ModelError(f"Choose a new folder inside {path}, such as {Path(path, 'model')}.")
    require_writable(folder, ModelError)
    return folder
