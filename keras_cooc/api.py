"""The verbs that users call, one for each command."""

import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras

from keras_cooc.data import partition
from keras_cooc.data.sources import Data, opened
from keras_cooc.distribute.devices import Devices
from keras_cooc.errors import ModelError, SettingsError
from keras_cooc.evaluation import scoring
from keras_cooc.evaluation.metrics import Evaluation
from keras_cooc.model.classifier import Classifier
from keras_cooc.model.folder import require_vacant
from keras_cooc.pixels import Photos, gather
from keras_cooc.settings import TOP, resolve, used_options
from keras_cooc.system.keras_settings import keras_defaults
from keras_cooc.system.storage import numbered, occupied

if TYPE_CHECKING:
    from keras_cooc.reports.explanations import Explanation
    from keras_cooc.serving import Export

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def fit(
    data: Data,
    method: str | None = None,
    backbone: str | keras.Model | None = None,
    preset: str | None = None,
    *,
    data_dir: PathLike | None = None,
    label_column: str | Sequence[str] = (),
    class_depth: int | None = None,
    out: PathLike | None = None,
    weights: PathLike | None = None,
    image_size: int | None = None,
    augment: bool | None = None,
    seed: int | None = None,
    **options: Any,
) -> Classifier:
    """Train a classifier to tell the classes of `data` apart.

    It uses every GPU, and every machine of TF_CONFIG; in a `tf.distribute` scope, that strategy's
    devices. Every worker gets a classifier, and only the chief writes `out`.

    Args:
        data: A folder of class folders, a table of paths and labels, "cub", "food100", "fish",
            "demo" or "tfds:NAME". Or a pair (photos, labels), a DataFrame, a `tf.data.Dataset` of
            pairs, or a `keras_cooc.data.Listing`.
        method: "cooc" (the default), "gmm", "isv" or "linear".
        backbone: A name in `settings.BACKBONES`; by default "dinov2-small". Or any Keras model
            from RGB in 0–255, or one of `keras.applications`; `taps` may then name its layers.
        preset: A name in `settings.PRESETS`, such as "best". Every other argument overrides it.
        data_dir: An unpacked copy of a named data set, or the folder of a table's photos.
        label_column: The column of a table that holds the labels, or several to join.
        class_depth: How many folders down the classes are, if the tree can be read in two ways.
        out: A new folder for the model, its report and predictions.csv. If something takes that
            name during the fit, the model goes beside it, as `out`-2; see `model.folder`.
        weights: Other weights for the backbone: a local file or folder, or "hf://OWNER/NAME".
        image_size: The side of the backbone's input; by default 224, or 448 on ResNet and VGG.
        augment: Whether to train on each photo's mirror image too.
        seed: Seeds every split and initialisation; by default 0.
        **options: Any other name in `settings.OPTIONS`, as `keras-cooc fit --help` lists them.

    Returns:
        The classifier. Its held-out accuracy is `model.record.figures["top1"]`.

    Example:
        >>> model = keras_cooc.fit("birds", backbone="resnet18", image_size=128)
        >>> model.classes
        ['capped-barred', 'crested-spotted', 'masked-spotted']
    """
    from keras_cooc import training  # predicting should not wait for the solvers to load
    from keras_cooc.backbones import given
    from keras_cooc.distribute import strategies

    named = {
        "method": method,
        "backbone": backbone,
        "weights": None if weights is None else os.fspath(weights),
        "image_size": image_size,
        "augment": augment,
        "seed": seed,
    }
    options |= {name: value for name, value in named.items() if value is not None}
    model = None
    if isinstance(backbone, keras.Model):
        model, options = given.from_options(backbone, options)
    try:
        settings = resolve(preset, **options)
    except ValueError as error:
        raise SettingsError(str(error)) from None
    if ignored := ", ".join(sorted(options.keys() - used_options(settings))):
        logger.warning("Of no effect on this %s fit: %s.", settings.method, ignored)

    @keras_defaults()
    def work(devices: Devices) -> Classifier:
        if out is not None and devices.is_chief:
            require_vacant(out)
        with opened(data, data_dir, settings.seed, label_column, class_depth) as listing:
            photos = partition.for_fit(listing, devices)
            fitted = training.fit(photos, settings, devices, model)
            if devices.is_chief:
                if out is not None:
                    folder = _save_at_or_beside(fitted.model, Path(out).expanduser())
                    _leave_report(folder, fitted.model, fitted.evaluation, photos)
                shutil.rmtree(fitted.checkpoints, ignore_errors=True)
        return fitted.model

    return strategies.distribute(work)


def load(path: PathLike) -> Classifier:
    """Read a saved model. No code from it is run.

    Args:
        path: A folder that `fit` or `Classifier.save` wrote, in this release or an earlier one.

    Returns:
        The classifier.

    Example:
        >>> keras_cooc.load("saved_models/birds")
        <Classifier: cooc on resnet18, 3 classes>
    """
    return Classifier.load(path)


@keras_defaults()
def evaluate(
    model: Classifier | PathLike,
    data: Data,
    *,
    data_dir: PathLike | None = None,
    label_column: str | Sequence[str] = (),
    class_depth: int | None = None,
    report: PathLike | None = None,
) -> Evaluation:
    """Score a model on the test photos of `data`.

    Data with no test or validation split is scored whole. A photo that the model has learned, or a
    copy, counts with the answer that it got in cross-validation. Classes are matched by name.

    Args:
        model: A classifier, or its folder.
        data: Anything that `fit` takes.
        data_dir: An unpacked copy of a named data set, or the folder of a table's photos.
        label_column: The column of a table that holds the labels, or several to join.
        class_depth: How many folders down the classes are, if the tree can be read in two ways.
        report: An HTML file to write. It may replace an earlier report, but no other file.

    Returns:
        The answers, and the metrics that follow from them.

    Example:
        >>> keras_cooc.evaluate(model, "birds").images
        9
    """
    from keras_cooc.reports import page

    file = None if report is None else page.require_replaceable(report)
    model = _classifier(model)
    settings = model.record.settings
    with opened(data, data_dir, settings.seed, label_column, class_depth, model.classes) as listing:
        photos = partition.for_evaluation(listing, model.classes)
        answers, held = model.recall(photos.test, ["scores"]), model.memory.held
        evaluation = scoring.tested(model.readout, answers, photos, scoring.fair(held, settings))
        photos.note(*evaluation.notes[len(photos.notes) :])
        if file:
            page.write(file, model, evaluation, photos.name, linear=None)
    return evaluation


@keras_defaults()
def explain(
    model: Classifier | PathLike,
    photos: Photos,
    out: PathLike | None = None,
    label: str | None = None,
    pairs: int = 3,
) -> list["Explanation"]:
    """Find, in each photo, the pairs of feature maps that speak most for a class.

    Args:
        model: A classifier of method "cooc", or its folder.
        photos: Paths, folders, or RGB arrays in 0–255. One that cannot be read keeps its place,
            with an `error`.
        out: A folder for a picture of each photo and, under classes/, a sheet for each class
            that was explained. No file in it is replaced.
        label: The class to explain; by default each photo's likeliest.
        pairs: The most pairs for each photo.

    Returns:
        An explanation for each photo.

    Example:
        >>> (explanation,) = keras_cooc.explain(model, "photo.jpg", pairs=2)
        >>> explanation.label, len(explanation.pairs)
        ('capped-barred', 2)
    """
    from keras_cooc.reports import explanations

    photos, folder = gather(photos), None if out is None else Path(out).expanduser()
    return explanations.explain(_classifier(model), photos, folder, label, pairs)


@keras_defaults()
def enroll(
    model: Classifier | PathLike,
    data: Data,
    *,
    data_dir: PathLike | None = None,
    label_column: str | Sequence[str] = (),
    class_depth: int | None = None,
) -> Classifier:
    """Return a new model that also knows the classes of `data`, from one or a few photos each.

    Photos of a class that the model has already are added to it, and a photo that it has learned
    under another label moves. Nothing is trained again, and the earlier photos are not needed.

    Args:
        model: A classifier, or its folder. It stays as it is.
        data: Anything that `fit` takes. Of data with a split, the test photos are left out.
        data_dir: An unpacked copy of a named data set, or the folder of a table's photos.
        label_column: The column of a table that holds the labels, or several to join.
        class_depth: How many folders down the classes are, if the tree can be read in two ways.

    Returns:
        The larger classifier, not yet saved.

    Example:
        >>> set(keras_cooc.enroll(model, "more-birds").classes) - set(model.classes)
        {'stranger'}
    """
    from keras_cooc import enrolment

    model = _classifier(model)
    seed = model.record.settings.seed
    with opened(data, data_dir, seed, label_column, class_depth, model.classes) as listing:
        return enrolment.enroll(model, partition.for_enrolment(listing, model.classes))


def _save_at_or_beside(model: Classifier, out: Path) -> Path:
    names = numbered(out)
    while True:
        folder = next(names)
        try:
            return model.save(folder)
        except ModelError:
            if not occupied(folder):
                raise
            logger.warning("%s was taken during the fit, so the model goes beside it.", folder)


def _leave_report(
    folder: Path, model: Classifier, evaluation: Evaluation | None, photos: partition.Partition
) -> None:
    from keras_cooc.reports import page, predictions

    linear = model.record.figures.get("linear_top1")
    try:
        if photos.lists:
            photos.write_lists(folder)
        if evaluation:
            file = folder / predictions.PREDICTIONS_FILE
            predictions.write(file, evaluation, model.record.settings.seed)
        page.write(folder / page.REPORT_FILE, model, evaluation, model.record.data, linear)
    except Exception as error:  # whatever went wrong, the caller must still get the model
        logger.warning("The model is saved, but without its report. %s", error)


@keras_defaults()
def export(model: Classifier | PathLike, path: PathLike, top: int = TOP) -> "Export":
    """Write the model for TensorFlow Serving, as the next version folder: `path`/1, then /2, ….

    Args:
        model: A classifier, or its folder.
        path: The folder of the versions, which is created if need be.
        top: How many classes the served model names for each photo.

    Returns:
        The new version's `folder`, and `instructions` for serving and calling it.

    Example:
        >>> keras_cooc.export(model, "served").folder.name
        '1'
    """
    from keras_cooc import serving

    return serving.export(_classifier(model), path, top)


def _classifier(model: Classifier | PathLike) -> Classifier:
    return model if isinstance(model, Classifier) else load(model)
