import io

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import keras_cooc
from keras_cooc import data
from keras_cooc.data import partition, sources
from keras_cooc.errors import DataError


@pytest.fixture(scope="module")
def photos(tiny_photos):
    """Paths and labels, in another order than the folders have."""
    examples = data.load(tiny_photos).split("train")[::-1]
    return [str(e.path) for e in examples], [e.label for e in examples]


def arrays(paths):
    return [np.asarray(Image.open(path)) for path in paths]


def contents(paths):
    return [tf.io.read_file(path).numpy() for path in paths]


def generated(photos, labels):
    specs = tf.TensorSpec([None, None, 3], tf.float32), tf.TensorSpec([], tf.string)
    pairs = list(zip(photos, labels, strict=True))
    return tf.data.Dataset.from_generator(lambda: pairs, output_signature=specs)


FORMS = {
    "paths": lambda paths, labels: (paths, np.array(labels)),
    "arrays": lambda paths, labels: (arrays(paths), labels),
    "images": lambda paths, labels: (map(Image.open, paths), pd.Series(labels)),
    "files": lambda paths, labels: ([*map(io.BytesIO, contents(paths))], labels),
    "frame": lambda paths, labels: pd.DataFrame({"kind": labels, "where": paths}),
    "frame of arrays": lambda paths, labels: pd.DataFrame({"x": arrays(paths), "label": labels}),
    "data set": lambda paths, labels: generated(arrays(paths), labels),
    "batched paths": lambda *pair: tf.data.Dataset.from_tensor_slices(pair).batch(4),
    "records of bytes": lambda paths, labels: tf.data.Dataset.from_tensor_slices(
        {"image": contents(paths), "label": labels}
    ),
}


def as_trained_on(source):
    with sources.opened(source, None, 0, (), None) as listing:
        train = partition.for_fit(listing).train
        return [(e.label, e.key, data.read_photo(e.path).tobytes()) for e in train]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_photos_of_the_folders_in_their_order(form, photos, tiny_photos):
    assert as_trained_on(FORMS[form](*photos)) == as_trained_on(tiny_photos / "train")


def test_arrays_give_the_model_of_the_folders(photos, tiny_options, tmp_path):
    pair = arrays(photos[0]), photos[1]
    for number, (pixels, label) in enumerate(zip(*pair, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / label / f"{number}.png")
    ours, theirs = (keras_cooc.fit(source, **tiny_options) for source in (pair, tmp_path))
    for one, other in zip(ours.model.weights, theirs.model.weights, strict=True):
        np.testing.assert_allclose(one.numpy(), other.numpy(), atol=1e-5)
    assert ours.readout.decision.scale == pytest.approx(theirs.readout.decision.scale)
    assert keras_cooc.evaluate(theirs, pair).learned == 18
    assert keras_cooc.enroll(theirs, ([255 - pair[0][0][::-1, 20:]], [7])).classes[0] == "7"


def test_labels_of_any_plain_type_and_kerass_class_names(photos, tiny_photos):
    labels = [1, 1.0, np.int8(2), "2", b"x", True, None, float("nan"), [0, 0, 0, 1]]
    with sources.opened((photos[0][:9], labels), None, 0, (), None) as listing:
        assert [e.label for e in listing.examples] == ["1", "1", "2", "2", "x", "True", "3"]
    batches = keras.utils.image_dataset_from_directory(tiny_photos / "test", verbose=False)
    with sources.opened(batches, None, 0, (), None) as listing:
        assert listing.classes == data.load(tiny_photos).classes


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (lambda: 7, "got int"),
        (lambda: (["a.jpg", "b.jpg"], [1]), "only 1 label"),
        (lambda: (np.full((2, 8, 8, 3), 0.5), [1, 2]), "position 0.* multiply by 255"),
        (lambda: tf.data.Dataset.range(3), "pairs"),
        (lambda: tf.data.Dataset.from_tensors(("a.jpg", 1)).repeat(), "without end"),
        (lambda: pd.DataFrame({"path": ["gone.jpg"], "label": [1]}), "None of the photos"),
    ],
)
def test_what_is_not_labelled_photos_is_refused(source, complaint):
    with pytest.raises(DataError, match=complaint):
        keras_cooc.fit(source())


def test_predict_takes_bytes_an_open_file_and_a_home_folder(tiny_model, tiny_photos, monkeypatch):
    model, photo = keras_cooc.load(tiny_model), min(tiny_photos.glob("test/*/*"))
    monkeypatch.setenv("HOME", str(photo.parent))
    expected = model.predict(photo)[0].probabilities
    with photo.open("rb") as file:
        for form in (photo.read_bytes(), file, [photo.read_bytes()], f"~/{photo.name}", "~"):
            assert model.predict(form)[0].probabilities == pytest.approx(expected, abs=1e-4)
    assert "not a photo" in model.predict(b"text")[0].error
