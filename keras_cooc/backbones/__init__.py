"""Pretrained networks, each cut at the same places. The table is `settings.BACKBONES`."""

import logging
from collections.abc import Callable

from keras_cooc.backbones import convolutional, dinov2
from keras_cooc.backbones.backbone import Backbone, map_names
from keras_cooc.backbones.weights import Weights, locate
from keras_cooc.errors import ModelError
from keras_cooc.settings import View, network

__all__ = ["Backbone", "build", "map_names"]

logger = logging.getLogger(__name__)

BUILDERS: dict[str, Callable[[View, Weights], Backbone]] = {
    "dinov2": dinov2.build,
    "resnet": convolutional.resnet,
    "vgg": convolutional.vgg16,
}


def build(view: View) -> Backbone:
    """Return the frozen, pretrained backbone that `view` names.

    Raises:
        ModelError: if its weights cannot be had. There is never a random start.
    """
    row = network(view.backbone)
    failures: list[str] = []
    for source in [view.weights] if view.weights else row.sources:
        try:
            backbone = BUILDERS[row.family.name](view, locate(source))
        except MemoryError:
            raise
        except Exception as error:  # Keras's downloader raises the bare class
            failures.append(f"{source}: " + str(error).strip().partition("\n")[0][:300])
            cause = error
        else:
            if failures:
                logger.warning("Using the weights %s. Could not get %s", source, failures[0])
            backbone.source = source
            return backbone
    raise ModelError(
        f"Cannot get pretrained weights for {view.backbone} ({'; '.join(failures)}). Check the "
        "connection, or fetch them on another machine and give their path as --weights: a Hugging "
        "Face folder with config.json and model.safetensors, or a keras.applications .h5 file."
    ) from cause
