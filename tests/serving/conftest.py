import numpy as np
import pytest
import tensorflow as tf

import keras_cooc


class Served:
    """An export in a session, called as a server calls it: by its signatures' tensor names."""

    def __init__(self, folder):
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            graph = tf.compat.v1.saved_model.load(self.session, ["serve"], str(folder))
        self.signatures = {
            name: signature for name, signature in graph.signature_def.items() if signature.inputs
        }

    def __call__(self, name="serving_default", **inputs):
        signature = self.signatures[name]
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        results = self.session.run({k: v.name for k, v in signature.outputs.items()}, feeds)
        return {key: np.asarray(value) for key, value in results.items()}


@pytest.fixture(scope="session")
def tiny_classifier(tiny_model):
    return keras_cooc.load(tiny_model)


@pytest.fixture(scope="session")
def tiny_export(tiny_classifier, tmp_path_factory):
    return keras_cooc.export(tiny_classifier, tmp_path_factory.mktemp("export") / "it's 鳥 $HOME")


@pytest.fixture(scope="session")
def served(tiny_export):
    served = Served(tiny_export.folder)
    yield served
    served.session.close()


@pytest.fixture(scope="session")
def test_photos(tiny_photos):
    """One photo of each class."""
    return [min(folder.iterdir()) for folder in sorted((tiny_photos / "test").iterdir())]
