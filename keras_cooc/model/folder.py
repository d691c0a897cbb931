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

from keras_cooc.distribute.devices import Arrays
from keras_cooc.errors import ModelError
from keras_cooc.heads.readout import Readout
from keras_cooc.model.memory import Memory
from keras_cooc.model.record import FORMAT_VERSION, READERS, Record
from keras_cooc.system.process import random_state_kept
from keras_cooc.system.storage import occupied, require_writable, staged, writing

MODEL_FILE = "model.keras"
RECORD_FILE = "record.json"
STATISTICS_FILE = "statistics.safetensors"


def write(
    folder: Path, model: keras.Model, readout: Readout, record: Record, memory: Memory
) -> None:
    """Write a classifier's parts, whole or not at all."""
    arrays = {**readout.statistics, **memory.to_arrays()}
    arrays = {name: np.array(x, order="C") for name, x in arrays.items()}
    saved = {"format_version": FORMAT_VERSION, "classes": readout.classes, **record.to_json()}
    with writing(folder, ModelError), staged(folder) as draft:
        draft.mkdir()
        model.save(draft / MODEL_FILE)
        arrays["checksum"] = _checksum(arrays, draft / MODEL_FILE)
        (draft / STATISTICS_FILE).write_bytes(safetensors.numpy.save(arrays))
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
        classes = saved.pop("classes")
        _check_classes(classes)
        record = READERS[version](saved)

        file = folder / MODEL_FILE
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
        stated = statistics.pop("checksum", None)
        checksum = _checksum(statistics, folder / MODEL_FILE)
        memory = Memory.pop_from(statistics, len(classes))
        readout = Readout(classes, encoder, scorer, decision, statistics, *familiarity)
        if not (_seems_to_fit(readout) if version == 1 else stated == checksum):
            raise ValueError(f"it is not what was saved with this {MODEL_FILE}")
    except (ModelError, MemoryError):
        raise
    except Exception as error:  # each reader meets damage with errors of its own
        reason = str(error).strip().partition("\n")[0][:200]
        raise ModelError(f"{file} is missing or damaged: {reason}") from error
    return model.get_layer("backbone"), readout, record, memory


def _checksum(statistics: Arrays, model_file: Path) -> np.ndarray:
    """Return a checksum of the statistics and of the weights that they belong to."""
    with zipfile.ZipFile(model_file) as archive:
        checksum = archive.getinfo("model.weights.h5").CRC
    for name in sorted(statistics):
        checksum = zlib.crc32(statistics[name].reshape(-1).view(np.uint8).data, checksum)
    return np.array([checksum], np.int64)


def _check_classes(classes: object) -> None:
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        raise ValueError("its classes are not a list of names")
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise ValueError(f"it has two classes called {twice[0]!r}")


def _seems_to_fit(readout: Readout) -> bool:
    """Format 1 has no checksum, but its statistics repeat some of the model's own numbers."""
    statistics, weights = readout.statistics, {x.name: x for x in readout.scorer.weights}
    if shared := statistics.keys() & weights.keys():
        return all(np.array_equal(np.float32(statistics[x]), weights[x].numpy()) for x in shared)
    shape = len(readout.classes), readout.encoder.output["embedding"].shape[1]
    return "sums" in statistics and statistics["sums"].shape == shape  # as beside an SVM head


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
