"""The folder in which a classifier is saved."""

import json
import os
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy

from keras_cooc.errors import ModelError
from keras_cooc.heads.readout import Readout
from keras_cooc.model.memory import Memory
from keras_cooc.model.record import FORMAT_VERSION, READERS, Record
from keras_cooc.system.process import random_state_kept
from keras_cooc.system.storage import occupied, require_writable, staged, writing

MODEL_FILE = "model.keras"
RECORD_FILE = "record.json"
STATISTICS_FILE = "statistics.safetensors"
_CHECKED = (MODEL_FILE, STATISTICS_FILE)


def write(
    folder: Path, model: keras.Model, readout: Readout, record: Record, memory: Memory
) -> None:
    """Write a classifier's parts, whole or not at all."""
    arrays = {**readout.statistics, **memory.to_arrays()}
    statistics = safetensors.numpy.save(
        {name: np.array(x, order="C") for name, x in arrays.items()}
    )
    saved = {"format_version": FORMAT_VERSION, "classes": readout.classes, **record.to_json()}
    with writing(folder, ModelError), staged(folder) as draft:
        draft.mkdir()
        model.save(draft / MODEL_FILE)
        (draft / STATISTICS_FILE).write_bytes(statistics)
        saved["checksums"] = {name: _checksum(draft / name) for name in _CHECKED}
        (draft / RECORD_FILE).write_text(json.dumps(saved, indent=1) + "\n")


def read(folder: Path) -> tuple[keras.Model, Readout, Record, Memory]:
    """Return the backbone, and the other parts that `write` got. No saved code is run."""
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
        classes, checksums = saved.pop("classes"), saved.pop("checksums", {})
        _check_classes(classes)
        record = READERS[version](saved)

        for name in _CHECKED:
            file = folder / name
            if name in checksums and _checksum(file) != checksums[name]:
                raise ValueError(f"it is not the one that was saved with this {RECORD_FILE}")

        file = folder / MODEL_FILE
        if not checksums:
            _check_archive(file)
        with random_state_kept():
            model = keras.saving.load_model(file.resolve(), compile=False, safe_mode=True)
        parts = [
            x for x in model.get_layer("head").layers if not isinstance(x, keras.layers.InputLayer)
        ]
        encoder, scorer, decision, *familiarity = parts
        if model.output["scores"].shape[1] != len(classes):
            raise ValueError(f"it does not have the {len(classes)} classes of {RECORD_FILE}")

        file = folder / STATISTICS_FILE
        statistics = safetensors.numpy.load_file(file)
        memory = Memory.pop_from(statistics, len(classes))
        readout = Readout(classes, encoder, scorer, decision, statistics, *familiarity)
        if not checksums:
            _check_statistics(readout)
    except (ModelError, MemoryError):
        raise
    except Exception as error:  # each reader meets damage with errors of its own
        reason = str(error).strip().partition("\n")[0][:200]
        raise ModelError(f"{file} is missing or damaged: {reason}") from error
    return model.get_layer("backbone"), readout, record, memory


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _check_classes(classes: object) -> None:
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        raise ValueError("its classes are not a list of names")
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise ValueError(f"it has two classes called {twice[0]!r}")


def _check_statistics(readout: Readout) -> None:
    """Format 1 has no checksums, but its statistics repeat some of the model's own numbers."""
    statistics, weights = readout.statistics, {x.name: x for x in readout.scorer.weights}
    if shared := statistics.keys() & weights.keys():
        fits = all(np.array_equal(np.float32(statistics[x]), weights[x].numpy()) for x in shared)
    else:  # beside a dense or SVM head
        shape = len(readout.classes), readout.encoder.output["embedding"].shape[1]
        fits = "sums" in statistics and statistics["sums"].shape == shape
    if not fits:
        raise ValueError(f"it does not belong to this {MODEL_FILE}")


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
