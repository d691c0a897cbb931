import functools
import logging
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.frozen import FrozenEstimator

import keras_cooc
from keras_cooc import backbones, data, pixels
from keras_cooc.errors import DataError, SettingsError
from keras_cooc.gmm import UBM, ISVClassifier, MAPClassifier
from keras_cooc.methods import fc6, ldcnn
from keras_cooc.settings import flatten, resolve
from tests.gpu_kernels import ops_without_gpu_kernel

SMALL = {"backbone": "resnet18", "image_size": 128, "descriptor_size": 16, "salient": 1}
QUICK = {**SMALL, "components": 2, "rank": 2}
VGG16 = "hf://timm/vgg16.tv_in1k"
SYSTEMS = ["svm-cnn", "svm-ldcnn", "gmm-pca-cnn", "gmm-ldcnn", "gmm-ldcnn-xy"]


@pytest.fixture(scope="module", autouse=True)
def _build_each_backbone_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbones, "build", functools.cache(backbones.build))
        yield


@pytest.fixture(scope="module")
def birds(tiny_photos):
    return data.load(tiny_photos)


def only(listing, keep):
    return replace(listing, examples=tuple(filter(keep, listing.examples)))


def few(listing, count):
    """The first training photos of each class, and one test photo."""
    rows = [[e for e in listing.split("train") if e.label == name] for name in listing.classes]
    chosen = [e for row in rows for e in row[:count]]
    return replace(listing, examples=(*chosen, listing.split("test")[0]))


def output(model, photos, name):
    return np.stack([each[name] for each in model.run(photos, [name])])


def reference(model, photos):
    """An estimator with the model's mixture and subspace that has enrolled `photos` at once."""
    state = model.readout.statistics
    starts = {f"{name}_init": state[name] for name in ("weights", "means", "variances")}
    ubm = FrozenEstimator(UBM(len(state["means"]), 0, **starts).fit(state["means"]))
    estimator = MAPClassifier(ubm, normalize=True)
    if "subspace" in state:
        estimator = ISVClassifier(ubm, max_iter=0, subspace_init=state["subspace"], normalize=True)
    return estimator.fit(output(model, photos, "descriptors"), [e.label for e in photos])


def assert_scores_as(model, estimator, photos):
    assert model.classes == estimator.classes_.tolist()
    scores = output(model, photos, "scores")
    scores = scores[:, 1] - scores[:, 0] if len(model.classes) == 2 else scores
    expected = estimator.decision_function(output(model, photos, "descriptors"))
    # The fit saw its photos' features in half precision.
    np.testing.assert_allclose(scores, expected, atol=0.01 * np.abs(expected).max())


@pytest.fixture(scope="module", params=["gmm", "isv"])
def two_classes(request, birds):
    """A model of all but the middle class."""
    known = only(birds, lambda e: e.label != birds.classes[1])
    return keras_cooc.fit(known, request.param, **QUICK), known


def test_the_model_scores_as_the_estimator_does(two_classes):
    model, known = two_classes
    assert ("subspace" in model.readout.statistics) == (model.record.settings.method == "isv")
    assert_scores_as(model, reference(model, known.split("train")), known.split("test"))
    assert model.record.figures["top1"] >= 5 / 6
    embeddings = model.embed(known.split("test"))
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)


def test_enrolling_into_a_saved_model_equals_enrolling_all_at_once(two_classes, birds, tmp_path):
    model, known = two_classes
    newcomer = next(e for e in birds.split("train") if e.label == birds.classes[1])
    added = (newcomer, replace(known.split("test")[0], split="train"))

    new = keras_cooc.enroll(model.save(tmp_path / "old"), replace(birds, examples=added))

    assert_scores_as(new, reference(model, known.split("train") + added), birds.split("test"))
    assert new.predict(newcomer)[0].labels[0] == newcomer.label


@pytest.mark.parametrize("method", ["gmm", "isv"])
def test_an_enrolment_split_alone_gives_the_classes(method, birds):
    strangers = [replace(e, label=f"new {e.label}") for e in birds.split("test")]
    enrol = tuple(replace(e, split="enrol") for e in strangers[::3])
    test = tuple(e for row, e in enumerate(strangers) if row % 3)
    protocol = replace(birds, examples=birds.split("train") + enrol + test)

    model = keras_cooc.fit(protocol, method, **QUICK)

    assert_scores_as(model, reference(model, enrol), test)
    plain = keras_cooc.fit(birds, method, **QUICK).readout.statistics
    for name in {"means", "subspace"} & plain.keys():
        np.testing.assert_allclose(model.readout.statistics[name], plain[name], atol=1e-4)


def test_the_best_of_several_values_is_kept_and_recorded(birds, caplog):
    def fitted(**options):
        model = keras_cooc.fit(with_dev, "isv", **{**QUICK, **options})
        return model.record.settings.patches, model.readout.decision.scale

    dev = few(birds, 2).split("train")
    with_dev = replace(
        birds, examples=tuple(replace(e, split="val") if e in dev else e for e in birds.examples)
    )
    with caplog.at_level(logging.INFO, "keras_cooc.methods.patches"):
        kept, scale = fitted(patch_size=(32, 128), components=(1, 2, 4000), rank=(1, 3))

    tried = [record.args for record in caplog.records if record.name.endswith("patches")]
    assert len(tried) == 8  # there are too few descriptors for 4,000 components
    size, components, rank, *_ = min(tried, key=lambda row: row[-1])
    assert (kept.patch_size, kept.components) == ((size,), (components,))
    assert rank.endswith(str(kept.rank[0]))
    alone = fitted(patch_size=size, components=components, rank=kept.rank)
    assert alone == (kept, pytest.approx(scale))


def test_one_photo_a_class_is_enough(birds):
    model = keras_cooc.fit(few(birds, 1), "isv", backbone="resnet18", image_size=128)
    photos = few(birds, 1).split("train")
    assert [each.labels[0] for each in model.predict(photos)] == [e.label for e in photos]


def test_too_few_patches_for_the_mixture_are_refused(birds):
    with pytest.raises(DataError, match="4000"):
        keras_cooc.fit(birds, "gmm", **{**QUICK, "components": 4000})


def test_the_centred_mixture_ignores_how_photos_differ(birds):
    def spread(centred):
        model = keras_cooc.fit(birds, "gmm", **{**QUICK, "components": 1}, centred_ubm=centred)
        return model.readout.statistics["variances"][0], model

    (within, model), (total, _) = spread(True), spread(False)
    descriptors = output(model, birds.split("train"), "descriptors")
    np.testing.assert_allclose(within, descriptors.var(1).mean(0), rtol=0.01)
    np.testing.assert_allclose(total, descriptors.var((0, 1)), rtol=0.01)


def test_dinov2_keeps_the_most_attended_patches_and_runs_on_a_gpu(birds):
    model = keras_cooc.fit(birds, "isv", xy=True, components=2)
    photo = birds.split("test")[0]
    gate = np.asarray(model.backbone(pixels.load(photo, model.side)[None])["gate"])[0]

    places = output(model, [photo], "descriptors")[0, :, -2:]
    columns, rows = np.round((places.T + 1) * 7.5).astype(int)
    np.testing.assert_allclose(gate[rows, columns], np.sort(gate.ravel())[::-1][:32])

    readout = model.readout.model()
    specs = {name: tf.TensorSpec(x.shape) for name, x in readout.input.items()}
    assert not ops_without_gpu_kernel(tf.function(readout).get_concrete_function(specs))


def test_each_patch_has_a_cache_of_its_own_and_saves_and_exports(birds, tmp_path):
    options = {**QUICK, "image_size": 64, "patch_size": 32, "xy": True}
    shared = keras_cooc.fit(few(birds, 2), "isv", **options)
    model = keras_cooc.fit(few(birds, 2), "isv", **options, each_patch=True)
    assert (list(shared.backbone.output), list(model.backbone.output)) == (
        ["map_0", "pooled"],
        ["patches_32"],
    )

    arrays = np.stack([data.read_photo(photo.path) for photo in birds.split("test")[::3]])
    expected = [each.probabilities for each in model.predict(arrays)]
    exported = keras_cooc.export(model.save(tmp_path / "model"), tmp_path / "served")
    served = tf.saved_model.load(str(exported.folder))
    for count in (1, 3):
        answer = served.signatures["predict_pixels"](pixels=arrays[:count])
        np.testing.assert_allclose(answer["probabilities"], expected[:count], atol=1e-3)


@pytest.mark.parametrize("cells", [1, 3, 7, 9])
def test_a_dense_layer_on_windows_sees_each_resampled_to_seven_cells(cells):
    random = np.random.default_rng(cells)
    pool5 = random.normal(size=(2, 9, 9, 2)).astype("float32")
    kernel, bias = random.normal(size=(98, 4)).astype("float32"), np.arange(4, dtype="float32")
    grid = keras.Input(pool5.shape[1:])
    got = keras.Model(grid, fc6.on_windows(grid, cells, kernel, bias, "relu"))(pool5).numpy()
    for row, column in np.ndindex(10 - cells, 10 - cells):
        window = pool5[:, row : row + cells, column : column + cells]
        below = tf.image.resize(window, (7, 7), "area").numpy().reshape(2, -1)
        np.testing.assert_allclose(got[:, row, column], (below @ kernel + bias).clip(0), atol=1e-4)


def test_the_ldcnn_learns_the_classes_and_only_from_training_photos(birds, monkeypatch):
    steps = []

    def spy(layers, rows, labels, *rest):
        before = [weight.numpy() for weight in layers[-1].weights]
        result = descend(layers, rows, labels, *rest)
        same = [np.array_equal(a, b) for a, b in zip(before, layers[-1].weights, strict=False)]
        right = keras.Sequential(layers)((rows.read() - result[0]) * result[1]).numpy().argmax(1)
        steps.append((rows.count, [layer.units for layer in layers], same, (right == labels).all()))
        return result

    descend = ldcnn._descend
    monkeypatch.setattr(ldcnn, "_descend", spy)
    view = {"backbone": "resnet18", "image_size": 128, "descriptor_size": 16}
    model = keras_cooc.fit(birds, preset="svm-ldcnn", **view)

    # Step two leaves step one's output layer as it is.
    assert steps == [(15, [3], [], True), (15, [16, 512, 3], [True, True], True)]
    assert model.embed(birds.split("test")[0]).shape == (1, 16)
    assert keras_cooc.evaluate(model, only(birds, lambda e: e.split == "train")).top1 > 0.8


def test_the_ldcnn_fits_the_last_map_of_a_transformer_with_two_taps(birds, monkeypatch, tmp_path):
    monkeypatch.setattr(ldcnn, "LEAST_STEPS", 20)
    view = {"image_size": 56, "glance": 0, "taps": 2, "descriptor_size": 16, "components": 2}
    model = keras_cooc.fit(few(birds, 2), "gmm", ldcnn=True, salient=1, **view)
    loaded = keras_cooc.load(model.save(tmp_path / "model"))
    assert loaded.embed(birds.split("test")[0]).shape == (1, 2 * 16)


@pytest.mark.parametrize("preset", SYSTEMS)
def test_the_papers_systems_run_on_fc6(preset, birds, tmp_path, monkeypatch):
    monkeypatch.setattr(ldcnn, "LEAST_STEPS", 20)
    options = {} if "svm" in preset else {"patch_size": 64, "components": 2}
    photos = few(birds, 2)
    model = keras_cooc.fit(photos, preset=preset, weights=VGG16, **options)

    learned = photos.split("train")[::2]
    assert [each.labels[0] for each in model.predict(learned)] == [e.label for e in learned]
    size = {"svm-cnn": 4096, "svm-ldcnn": 128, "gmm-ldcnn-xy": 2 * 130}.get(preset, 2 * 128)
    assert model.readout.encoder.output["embedding"].shape[1] == size
    # Only the system that needs the whole of fc6 keeps it.
    assert (model.model.count_params() > 100e6) == (preset == "svm-cnn")
    if preset == "gmm-ldcnn-xy":
        loaded = keras_cooc.load(model.save(tmp_path / "model"))
        np.testing.assert_allclose(loaded.embed(learned[0]), model.embed(learned[0]), atol=1e-5)


@pytest.mark.parametrize("preset", SYSTEMS)
@pytest.mark.parametrize("backbone", ["vgg16", "resnet50", "dinov2-small"])
def test_the_papers_systems_use_fc6_where_there_is_one(preset, backbone):
    settings = resolve(preset, backbone=backbone)
    assert settings.view.fc6 == (backbone == "vgg16")
    assert resolve(**flatten(settings)) == settings


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"xy": True}, "xy does not apply to cooc"),
        ({"ldcnn": True}, "ldcnn does not apply to cooc"),
        ({"method": "linear", "each_patch": True}, "each_patch does not apply to linear"),
        ({"method": "isv", "epochs": 2}, "epochs does not apply to isv; choose cooc"),
        ({"method": "isv", "patch_size": [14, 225]}, "at most image_size"),
        ({"method": "isv", "each_patch": True, "glance": 154}, "glance must be 0"),
        ({"method": "gmm", "components": (4, 0)}, "components must be from 1"),
        ({"method": "gmm", "components": ()}, "components must be of type int"),
        ({"method": "gmm", "rank": "4"}, "rank must be of type int"),
        ({"preset": "svm-cnn", "backbone": "resnet18", "fc6": True}, "fc6 is a layer of vgg16"),
    ],
)
def test_impossible_settings_are_refused(options, complaint):
    with pytest.raises(SettingsError, match=complaint):
        keras_cooc.fit("demo", **options)
