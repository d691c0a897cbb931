"""Writing the next version folder, and saying how to serve it."""

import csv
import io
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from keras_cooc.errors import ModelError, SettingsError
from keras_cooc.model.classifier import Classifier
from keras_cooc.serving import signatures
from keras_cooc.system.storage import drafts, writing

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"

_INSTRUCTIONS = r"""Serve it:

  docker run --rm -p 127.0.0.1:8500:8500 -p 127.0.0.1:8501:8501 \
    --mount {mount} \
    -e MODEL_NAME={name} tensorflow/serving

Ask it about photo.jpg:

  printf '{{"instances": [{{"b64": "%s"}}]}}' "$(base64 < photo.jpg | tr -d '\n')" |
    curl -d @- http://localhost:8501/v1/models/{name}:predict
"""


@dataclass(frozen=True)
class Export:
    """A model written for TensorFlow Serving.

    Attributes:
        folder: The new version folder. A server is pointed at its parent.
    """

    folder: Path

    @property
    def instructions(self) -> str:
        """The commands, for a POSIX shell, that serve the model and call it."""
        base = self.folder.parent.resolve()
        # The name goes into a URL, and unquoted into the image's start-up script.
        name = "-".join(re.findall(r"\w+", base.name, re.ASCII)) or "model"
        mount = io.StringIO()  # Docker reads this option as a row of CSV
        csv.writer(mount).writerow(
            ["type=bind", f"source={base}", f"target=/models/{name}", "readonly"]
        )
        return _INSTRUCTIONS.format(mount=shlex.quote(mount.getvalue().rstrip()), name=name)


def export(classifier: Classifier, path: str | os.PathLike[str], top: int) -> Export:
    """Write the next version under `path`. It appears whole or not at all, and replaces none."""
    if top < 1:
        raise SettingsError(f"top must be at least 1; got {top}.")
    base = Path(path).expanduser()
    if base.is_file():
        raise ModelError(f"Cannot export to {base}: it is a file, not a folder.")
    if (base / "saved_model.pb").exists():
        raise ModelError(f"Cannot export to {base}: it is one version. Name the folder above it.")
    try:
        # A server that polls `base` passes over the draft, whose name is not a number.
        with writing(base, ModelError), drafts(base) as folder:
            draft = Path(folder, "version").resolve()
            _write(classifier, draft, top)
            return Export(_publish(draft, base))
    except tf.errors.OpError as error:  # TensorFlow's own way to say that the disk is full
        raise ModelError(f"Cannot write {base}: {error.message.splitlines()[0]}") from error


def _write(classifier: Classifier, folder: Path, top: int) -> None:
    signatures.archive(classifier, top).write_out(str(folder), verbose=False)
    (folder / WARM_UP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(str(folder / WARM_UP_FILE)) as writer:
        for log in signatures.warm_up_requests():
            writer.write(log.SerializeToString())


def _publish(draft: Path, base: Path) -> Path:
    """Rename `draft` to the number after the highest in `base`."""
    while True:
        numbers = [int(each.name) for each in base.iterdir() if re.fullmatch("[0-9]+", each.name)]
        version = base / str(max(numbers, default=0) + 1)
        try:
            return draft.rename(version)
        except OSError:
            # A rename never replaces a folder that holds anything: another export came first.
            if not version.exists():
                raise
