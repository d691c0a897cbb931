"""Training an encoder by gradient descent, with early stopping and a checkpoint each epoch."""

import json
import logging
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from keras_cooc.distribute.devices import Arrays
from keras_cooc.errors import DataError, DeviceError, SettingsError
from keras_cooc.features.engine import fast_policy, precision
from keras_cooc.features.extraction import Features, input_specs
from keras_cooc.heads.calibration import temperature
from keras_cooc.settings import Settings
from keras_cooc.system.parallel import batched, map_ahead
from keras_cooc.system.progress import progress
from keras_cooc.system.storage import staged

logger = logging.getLogger(__name__)

Epoch = dict[str, Any]

# Stop after this many epochs without a better model.
PATIENCE = 3
# Pretrained layers learn at this share of the rate, if their weights are of He's size.
PRETRAINED_RATE = 0.03
# The length that centred embeddings are scaled to before the dense layer.
_LENGTH = 4.0
# The label of a row that only fills up a device's part of a batch.
_FILLER = -1


class Trainer:
    """Trains encoders through one dense layer, which carries over from stage to stage.

    The features' devices divide each batch and sum their gradients, so every worker takes the
    step that one device would. The chief validates, and keeps the checkpoints.

    Args:
        features: Those of the training and validation photos.
        validation: Whether each row is for validation.
        settings: The rate, the batch size and the seed.
        checkpoints: A folder for this fit alone.
    """

    def __init__(
        self, features: Features, validation: np.ndarray, settings: Settings, checkpoints: Path
    ) -> None:
        if not validation.any():
            raise DataError("Training by epochs needs a class with two photos that are not alike.")
        self.features, self.settings, self.checkpoints = features, settings, checkpoints
        self.labels, self.devices = features.labels, features.devices
        self.train_rows = np.flatnonzero(~validation)
        self.validation_rows = np.flatnonzero(
            validation & [not sample.mirrored for sample in features.samples]
        )
        self.dense: keras.Sequential | None = None

    def run(
        self, stage: str, encoder: keras.Model, epochs: int, pretrained: keras.Model | None = None
    ) -> list[Epoch]:
        """Train for up to `epochs`, leave the best weights in `encoder`, and return the history.

        The best epoch has the lowest validation loss among those that are at least as accurate as
        the start, so a stage never leaves a worse model than it found.
        """
        if not epochs:
            return []
        devices = self.devices
        devices.follow_chief(encoder.trainable_variables)
        self.dense = self.dense or self._dense(encoder)
        model = keras.Model(encoder.input, self.dense(encoder.output["embedding"]))
        steps = math.ceil(len(self.train_rows) / self.settings.training.batch_size)
        rate = keras.optimizers.schedules.CosineDecay(
            self.settings.training.learning_rate, epochs * steps
        )
        optimizer = keras.optimizers.SGD(rate, momentum=0.9)
        optimizer.build(model.trainable_variables)
        step = self._step(model, optimizer, pretrained)

        checkpoint = _Checkpoint(self.checkpoints / f"{stage}.safetensors", model, optimizer)
        history = devices.ask_chief(
            lambda: checkpoint.restore() or [{"stage": stage, "epoch": 0, **self._validate(model)}]
        )
        devices.follow_chief(checkpoint.state)
        while len(history) <= epochs and len(history) - _best(history) <= PATIENCE:
            epoch = len(history)
            loss = self._epoch(step, list(model.input), epoch, f"Stage {stage}, epoch {epoch}")
            figures = devices.ask_chief(lambda: self._validate(model))
            history.append({"stage": stage, "epoch": epoch, "loss": loss, **figures})
            logger.debug("%s", history[-1])
            if devices.is_chief:
                checkpoint.save(history, is_best=_best(history) == epoch)
        checkpoint.use_best()
        devices.follow_chief(checkpoint.weights)
        history[_best(history)]["kept"] = True
        return history

    def _dense(self, encoder: keras.Model) -> keras.Sequential:
        """Return a dense layer at zero, behind a fixed centring and scaling.

        The two change nothing that the layer can express. But unit vectors of non-negative values
        all point much the same way, and without them SGD needs the paper's 200 epochs.
        """
        rows = np.random.default_rng(self.settings.seed).permutation(self.train_rows)[:128]
        batches = self.features.take(rows).through(encoder, "Starting the dense layer")
        sample = np.concatenate([batch["embedding"] for batch in batches])
        variance = (sample.var(0).sum() + 1e-12) / _LENGTH**2
        centring = keras.layers.Normalization(
            mean=sample.mean(0), variance=np.full(sample.shape[1], variance)
        )
        dense = keras.layers.Dense(int(self.labels.max()) + 1, kernel_initializer="zeros")
        return keras.Sequential([keras.Input(sample.shape[1:]), centring, dense])

    def _step(
        self, model: keras.Model, optimizer: keras.Optimizer, pretrained: keras.Model | None
    ) -> Callable[[Arrays, np.ndarray], tf.Tensor]:
        shares = {id(w): _rate_share(w) for w in pretrained.trainable_weights} if pretrained else {}
        variables = model.trainable_variables
        policy = fast_policy()

        def replica(part: tuple[Arrays, tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            batch, labels = part
            with tf.GradientTape() as tape:
                with precision(pretrained, policy) if pretrained else nullcontext():
                    logits = model(batch, training=True)
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                    tf.maximum(labels, 0), logits
                )
                total = tf.reduce_sum(losses * tf.cast(tf.not_equal(labels, _FILLER), losses.dtype))
                loss = total / self.settings.training.batch_size
            return self.devices.total((total, tape.gradient(loss, variables)))

        def step(batch: Arrays, labels: tf.Tensor) -> tf.Tensor:
            total, gradients = self.devices.run(replica, (batch, labels))[0]
            gradients = [
                gradient * shares.get(id(variable), 1.0)
                for gradient, variable in zip(gradients, variables, strict=True)
            ]
            optimizer.apply(gradients, variables)
            return total

        signature = [input_specs(model), tf.TensorSpec([None], tf.int64)]
        return tf.function(step, input_signature=signature, autograph=False)

    def _epoch(self, step: Callable, names: list[str], epoch: int, description: str) -> float:
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(self.train_rows)
        size, devices = self.settings.training.batch_size, self.devices

        def read(rows: list[int]) -> tuple[Arrays, np.ndarray, int]:
            """Return this worker's part of a batch, and how many photos the whole has."""
            filled = np.resize(rows, len(rows) + -len(rows) % devices.replicas)
            labels = np.where(np.arange(len(filled)) < len(rows), self.labels[filled], _FILLER)
            mine = np.split(np.arange(len(filled)), devices.workers)[devices.worker]
            return self.features.read(filled[mine], names), labels[mine], len(rows)

        batches = map_ahead(read, batched(order, size), threads=1)
        total = 0.0
        with progress(description, len(order)) as advance:
            for batch, labels, photos in batches:
                try:
                    total += float(step(batch, labels))
                except tf.errors.ResourceExhaustedError:
                    raise DeviceError(_too_large(size, devices.replicas)) from None
                advance(photos)
        if not math.isfinite(total):
            raise SettingsError("Training diverged. Try a smaller learning rate.")
        return total / len(order)

    def _validate(self, model: keras.Model) -> dict[str, float]:
        logits = np.concatenate(
            list(self.features.take(self.validation_rows).through(model, "Validating"))
        )
        labels = self.labels[self.validation_rows]
        # The head is calibrated afterwards, so the loss should not reward mere confidence.
        loss = temperature(logits, labels)[1]
        return {"val_loss": loss, "val_accuracy": float((logits.argmax(1) == labels).mean())}


def _too_large(size: int, replicas: int) -> str:
    smaller = f"--batch-size {size // 2}, or " if size > replicas else ""
    return (
        f"A training step on {size} photos does not fit in memory. Try {smaller}fewer --filters, "
        "fewer --taps or a smaller --image-size."
    )


def _rate_share(weight: keras.Variable) -> float:
    """Return the share of the rate at which a pretrained weight learns.

    What SGD does to a weight, relative to its size, falls with the square of that size, which
    differs a hundredfold between VGG16's kernels and ResNet50's.
    """
    return PRETRAINED_RATE * float(np.square(weight.numpy()).sum()) / weight.shape[-1] / 2


def _best(history: list[Epoch]) -> int:
    fair = [row for row in history if row["val_accuracy"] >= history[0]["val_accuracy"]]
    return min(fair, key=lambda row: row["val_loss"])["epoch"]


class _Checkpoint:
    """One file with all that a stage needs to go on: weights, momenta, best weights, history."""

    def __init__(self, file: Path, model: keras.Model, optimizer: keras.Optimizer) -> None:
        self.file = file
        self.weights = model.trainable_variables
        self.state = [*self.weights, *optimizer.variables]
        self.best = [weight.numpy() for weight in self.weights]

    def save(self, history: list[Epoch], is_best: bool) -> None:
        if is_best:
            self.best = [weight.numpy() for weight in self.weights]
        arrays = [*self.best, *(np.asarray(variable.numpy()) for variable in self.state)]
        named = {str(index): array for index, array in enumerate(arrays)}
        # Without room for a checkpoint, the fit can still finish.
        with suppress(OSError), staged(self.file) as draft:
            draft.write_bytes(safetensors.numpy.save(named, {"history": json.dumps(history)}))

    def restore(self) -> list[Epoch]:
        """Load the last save and return its history, which is empty if there is none."""
        try:
            with safetensors.safe_open(self.file, "numpy") as file:
                history = json.loads(file.metadata()["history"])
                arrays = [file.get_tensor(str(index)) for index in range(len(file.keys()))]
        except (OSError, safetensors.SafetensorError):
            return []
        self.best = arrays[: len(self.weights)]
        for variable, array in zip(self.state, arrays[len(self.weights) :], strict=True):
            variable.assign(array)
        logger.info("Resuming stage %s after epoch %d", history[0]["stage"], len(history) - 1)
        return history

    def use_best(self) -> None:
        for weight, array in zip(self.weights, self.best, strict=True):
            weight.assign(array)
