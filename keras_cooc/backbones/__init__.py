"""Pretrained networks, each cut at the same places. The table is `settings.BACKBONES`."""

import logging
from collections.abc import Callable
from dataclasses import replace

from keras_cooc.backbones import convolutional, given, transformers
from keras_cooc.backbones.backbone import LEVELS, SECOND, Backbone, map_names
from keras_cooc.backbones.given import Given
from keras_cooc.backbones.weights import Weights, locate
from keras_cooc.errors import ModelError, SettingsError
from keras_cooc.settings import View, network, resolve
from keras_cooc.settings.backbones import GIVEN

__all__ = ["LEVELS", "SECOND", "Backbone", "Given", "build", "map_names"]

logger = logging.getLogger(__name__)

BUILDERS: dict[str, Callable[[View, Weights], Backbone]] = {
    "dinov2": transformers.dinov2,
    "siglip": transformers.siglip,
    "resnet": convolutional.resnet,
    "vgg": convolutional.vgg16,
}


def build(view: View, model: Given | None = None) -> Backbone:
    """Return the frozen, pretrained backbone that `view` names, or else one cut from `model`.

    Raises:
        ModelError: if its weights cannot be had. There is never a random start.
    """
    backbone = given.build(model, view) if model else _build_one(view)
    if view.second_backbone:
        second = _build_one(resolve(backbone=view.second_backbone, glance=0).view)
        return replace(backbone, second=second, source=f"{backbone.source} and {second.source}")
    return backbone


def _build_one(view: View) -> Backbone:
    row = network(view.backbone)
    if row.family is GIVEN:
        raise SettingsError(f"Give the Keras model itself as the backbone, not {view.backbone!r}.")
    failures: list[str] = []
    for source in [view.weights] if view.weights else row.sources:
        try:
            weights = locate(source, row.family.name)
            backbone = BUILDERS[row.family.name](view, weights)
        except MemoryError:
            raise
        except Exception as error:  # Keras's downloader raises the bare class
            failures.append(f"{source}: " + str(error).strip().partition("\n")[0][:300])
            cause = error
        else:
            if failures:
                logger.warning("Using the weights %s. Could not get %s", source, failures[0])
            name = weights.name or view.backbone
            return replace(backbone, name=name, source=source, details=weights.normalisation)
    advice = ""
    if isinstance(cause, ConnectionError) or source == "imagenet":
        advice = (
            " Check the connection, or fetch them on another machine and give their path as "
            "--weights: a Hugging Face folder with config.json and model.safetensors, or a "
            "keras.applications .h5 file."
        )
    raise ModelError(
        f"Cannot get pretrained weights for {view.backbone} ({'; '.join(failures)}).{advice}"
    ) from cause
