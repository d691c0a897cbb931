from dataclasses import replace

import keras
import numpy as np
import pytest
from PIL import Image, ImageDraw

from keras_cooc.heads.readout import Readout, named_inputs
from keras_cooc.layers import CoOccurrenceBlock, Decision
from keras_cooc.layers.windows import Zoom
from keras_cooc.model.classifier import Classifier
from keras_cooc.model.memory import Memory
from keras_cooc.model.record import Record
from keras_cooc.settings import resolve

NOTHING = Memory.of([], [], np.zeros((0, 0)), np.zeros((0, 3)))


@pytest.fixture(scope="session")
def colour_model():
    """Build a classifier whose three maps are the red, green and blue of the photo.

    Its first class is the pair red–green, its second red–blue, its third green–blue, and so on.
    """

    def build(classes=("rg", "rb", "gb"), window=None, signs=(1, 1, 1), taps=1):
        pixels = keras.Input((96, 96, 3))
        windows = {}
        if window:
            windows["window"] = keras.ops.mean(pixels, axis=(1, 2))[:, :1] * 0 + np.float32(window)
        look = Zoom(64)(pixels, windows.get("window"))
        cells = keras.layers.AveragePooling2D(2)(look / 255)
        names = [f"map_{tap}" for tap in range(taps)]
        # Only the last tap sees anything.
        maps = {name: cells * float(name == names[-1]) for name in names}
        backbone = keras.Model(pixels, {**maps, **windows}, name="backbone")

        inputs, vectors = named_inputs(dict.fromkeys(names, (32, 32, 3))), []
        for name in names:
            activation = "relu" if min(signs) > 0 else None
            block = CoOccurrenceBlock(3, smoothing=0, activation=activation, name=f"{name}_block")
            vectors.append(block(inputs[name]))
            block.convolution.set_weights([np.diag(signs)[None, None], np.zeros(3)])
        passed = {name: keras.layers.Identity()(x) for name, x in inputs.items()}
        embedding = keras.ops.concatenate(vectors, axis=1)
        encoder = keras.Model(inputs, {"embedding": embedding, **passed})

        kernel = np.zeros((taps, 3, 3, len(classes)))
        for label, (i, j) in enumerate([(0, 1), (0, 2), (1, 2)]):
            kernel[:, i, j, label::3] = kernel[:, j, i, label::3] = 1
        inputs, dense = named_inputs({"embedding": (9 * taps,)}), keras.layers.Dense(len(classes))
        scorer = keras.Model(inputs, dense(inputs["embedding"]))
        dense.kernel.assign(kernel.reshape(9 * taps, -1))
        readout = Readout(
            list(classes), encoder, scorer, Decision(9.0, [1.0] * len(classes), 0.1), {}
        )
        return Classifier(backbone, readout, Record(resolve(image_size=448), "colours"), NOTHING)

    return build


@pytest.fixture(scope="session")
def blobs():
    """Draw round blobs on black, each named by its colour and placed at an (x, y)."""

    def draw(size=(600, 400), **places):
        image = Image.new("RGB", size)
        for colour, place in places.items():
            ImageDraw.Draw(image).circle(place, min(size) / 32, colour)
        return image

    return draw


@pytest.fixture(scope="session")
def blockless_model(colour_model):
    """A classifier of the photo's mean colour."""
    model, inputs = colour_model(), named_inputs({"map_0": (32, 32, 3)})
    embedding = keras.ops.tile(keras.ops.mean(inputs["map_0"], axis=(1, 2)), [1, 3])
    readout = replace(model.readout, encoder=keras.Model(inputs, {"embedding": embedding}))
    return Classifier(model.backbone, readout, Record(resolve(method="linear"), "colours"), NOTHING)


@pytest.fixture(scope="session")
def history():
    """Two stages, as training records them."""
    return [
        {"stage": "one", "epoch": 0, "val_loss": 3.4, "val_accuracy": 0.03},
        {"stage": "one", "epoch": 1, "loss": 2.2, "val_loss": 1.2, "val_accuracy": 0.62},
        {"stage": "one", "epoch": 2, "loss": 0.9, "val_loss": 0.8, "val_accuracy": 0.77},
        {
            "stage": "one",
            "epoch": 3,
            "loss": 0.5,
            "val_loss": 0.7,
            "val_accuracy": 0.8,
            "kept": True,
        },
        {"stage": "two", "epoch": 0, "val_loss": 0.7, "val_accuracy": 0.8},
        {
            "stage": "two",
            "epoch": 1,
            "loss": 0.4,
            "val_loss": 0.5,
            "val_accuracy": 0.9,
            "kept": True,
        },
        {"stage": "two", "epoch": 2, "loss": 0.3, "val_loss": 0.6, "val_accuracy": 0.85},
    ]
