"""The options that each method takes."""

from dataclasses import fields

from keras_cooc.settings.options import Blocks, Patches, Settings, View, flatten


def _names(group: type) -> set[str]:
    return {each.name for each in fields(group)}


_COMMON = {"method", "seed", "target_accuracy", "augment", *_names(View) - {"second_backbone"}}
_STAGES = ("epochs", "tune_epochs")

# Each method's options. One that lists others has an effect only while one of those is on.
METHODS: dict[str, dict[str, tuple[str, ...]]] = {
    "cooc": {
        **dict.fromkeys([*_COMMON, *_names(Blocks), "head", *_STAGES], ()),
        "second_backbone": ("combine",),
        "learning_rate": _STAGES,
        "batch_size": _STAGES,
    },
    "gmm": dict.fromkeys([*_COMMON, *_names(Patches) - {"rank"}], ()),
    "isv": dict.fromkeys([*_COMMON, *_names(Patches)], ()),
    "linear": {**dict.fromkeys([*_COMMON, "head", "ldcnn"], ()), "descriptor_size": ("ldcnn",)},
}


def used_options(settings: Settings) -> set[str]:
    """Return the options that play a part in a fit with these settings."""
    values = flatten(settings)
    return {
        name
        for name, switches in METHODS[settings.method].items()
        if not switches or any(values[switch] for switch in switches)
    }


def is_closed_form(settings: Settings) -> bool:
    """Whether no gradient step learns from the labels, so that a fit can be cross-validated."""
    return not (settings.training.epochs or settings.training.tune_epochs or settings.patches.ldcnn)
