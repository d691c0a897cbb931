"""Every name and default that `fit` takes.

This package imports only the standard library: the command reads it without loading TensorFlow.
"""

from keras_cooc.settings.backbones import BACKBONES, network
from keras_cooc.settings.methods import METHODS, is_closed_form, used_options
from keras_cooc.settings.options import (
    GROUPS,
    OPTIONS,
    TOP,
    Blocks,
    Patches,
    Settings,
    Training,
    View,
    flatten,
    unflatten,
)
from keras_cooc.settings.presets import PRESETS
from keras_cooc.settings.resolution import resolve

__all__ = [
    "BACKBONES",
    "GROUPS",
    "METHODS",
    "OPTIONS",
    "PRESETS",
    "TOP",
    "Blocks",
    "Patches",
    "Settings",
    "Training",
    "View",
    "flatten",
    "is_closed_form",
    "network",
    "resolve",
    "unflatten",
    "used_options",
]
