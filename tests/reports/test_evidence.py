import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

import keras_cooc
from keras_cooc.data import Example
from keras_cooc.reports.evidence import PairWeights

RED, GREEN = (420, 130), (300, 250)
WINDOW = (0.2, 0.4, 0.8, 0.9)


def assert_finds_the_blobs(pair, red=RED, green=GREEN):
    cell = np.subtract(pair.region[2:], pair.region[:2]) / 32
    assert pair.maps == (0, 1)
    # A blob fills a cell or two, any of which may be the highest.
    np.testing.assert_allclose(pair.peaks, [red, green], atol=max(*cell, 13))
    np.testing.assert_allclose(pair.offset, np.subtract(green, red), atol=max(cell))


@pytest.mark.parametrize("window", [None, WINDOW])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(1, None), (2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_peaks_are_in_the_upright_photos_pixels(
    colour_model, blobs, tmp_path, window, orientation, stored
):
    photo, exif = blobs(red=RED, lime=GREEN), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    photo = photo.transpose(Image.Transpose[stored]) if stored else photo
    photo.save(tmp_path / "a.jpg", exif=exif)  # large enough to be decoded at a quarter

    (explanation,) = keras_cooc.explain(colour_model(window=window), tmp_path / "a.jpg")
    assert explanation.label == "rg"
    assert_finds_the_blobs(explanation.pairs[0])
    region = (240, 80, 540, 320) if window else (0, 0, 600, 400)
    assert explanation.pairs[0].region == pytest.approx(region)


def test_peaks_of_a_photo_cropped_to_its_box_are_in_the_whole_photos_pixels(
    colour_model, blobs, tmp_path
):
    blobs(red=RED, lime=GREEN, blue=(50, 50)).save(tmp_path / "a.png")
    example = Example(tmp_path / "a.png", "rg", box=(250, 100, 900, 300))
    assert_finds_the_blobs(keras_cooc.explain(colour_model(), example)[0].pairs[0])


@pytest.mark.parametrize(("options", "tap"), [({"signs": (-1, -1, -1)}, 0), ({"taps": 2}, 1)])
def test_negative_maps_and_later_taps_are_found(colour_model, blobs, options, tap):
    photo = np.asarray(blobs(red=RED, lime=GREEN))
    pair = keras_cooc.explain(colour_model(**options), photo)[0].pairs[0]
    assert_finds_the_blobs(pair)
    assert pair.tap == tap


def test_a_chosen_class_gets_its_own_pair_and_none_that_speaks_against_it(colour_model, blobs):
    model, photo = colour_model(), np.asarray(blobs(red=RED, lime=GREEN, blue=(100, 100)))
    for label, maps in {"rg": (0, 1), "rb": (0, 2), "gb": (1, 2)}.items():
        (explanation,) = keras_cooc.explain(model, photo, label=label)
        assert explanation.label == label
        assert [(pair.maps, pair.influence) for pair in explanation.pairs] == [(maps, 1)]


def test_influence_is_what_a_dense_head_loses_without_the_pair(colour_model):
    rng, model = np.random.default_rng(0), colour_model(taps=2)
    dense = model.readout.scorer.layers[-1]
    dense.kernel.assign(rng.normal(size=dense.kernel.shape))
    values = rng.random((2, 3, 3), np.float32)
    values += values.transpose(0, 2, 1)

    def lead(values):
        scores = model.readout.scorer({"embedding": values.reshape(1, -1)}).numpy()[0]
        return scores[1] - scores.mean()

    pair_weights, losses = PairWeights(model), []
    for tap, i, j in pair_weights.pairs:
        without = values.copy()
        without[tap, i, j] = without[tap, j, i] = 0
        losses.append(lead(values) - lead(without))
    expected = losses / np.clip(losses, 0, None).sum()
    np.testing.assert_allclose(pair_weights.influences(1, values.ravel()), expected, atol=1e-5)


def test_a_cosine_heads_weights_favour_the_classs_own_photos(tiny_model, tiny_photos):
    model = keras_cooc.load(tiny_model)
    pair_weights = PairWeights(model)
    _, i, j = pair_weights.pairs.T
    means = [model.embed(tiny_photos / "train" / name).mean(0) for name in model.classes]
    values = np.reshape(means, (3, 16, 16))[:, i, j]
    assert [(values @ pair_weights.weights(label)).argmax() for label in range(3)] == [0, 1, 2]


def test_a_resnets_cell_is_drawn_on_the_pixel_that_its_kernels_centre_on(tiny_model):
    model = keras_cooc.load(tiny_model)
    # Cut to their middles, the kernels let a cell see no further than the 3×3 pooling does.
    for kernel in [weight for weight in model.backbone.weights if weight.ndim == 4]:
        middle, cut = kernel.shape[0] // 2, np.zeros(kernel.shape)
        cut[middle, middle] = 1 / kernel.shape[2]
        kernel.assign(cut)
    photo = tf.random.stateless_uniform((4, 128, 128, 3), (0, 0), 200, 255)
    with tf.GradientTape() as tape:
        tape.watch(photo)
        cell = tf.reduce_sum(model.backbone(photo)["map_0"][:, 1, 2])
    seen = np.argwhere(np.any(tape.gradient(cell, photo), axis=(0, 3))) + 0.5
    start, end = PairWeights(model).span(4)
    drawn = 128 * (start + np.array([1.5, 2.5]) / 4 * (end - start))
    assert np.abs(seen - drawn).max() <= 2  # the middle of the cell's tile is 15.5 pixels away


def test_the_default_model_finds_a_small_bird_in_a_corner(dinov2_model, tiny_photos):
    photo = Image.new("RGB", (900, 600), "lightgrey")
    with Image.open(min((tiny_photos / "test" / "crested-spotted").iterdir())) as bird:
        photo.paste(bird, (560, 20))
    pairs = keras_cooc.explain(dinov2_model, np.asarray(photo))[0].pairs
    assert len({pair.maps for pair in pairs}) == 3
    assert all(pair.maps[0] < pair.maps[1] for pair in pairs)
    assert pairs[0].influence >= pairs[1].influence >= pairs[2].influence > 0
    assert all(560 < x < 880 and 20 < y < 340 for pair in pairs for x, y in pair.peaks)
