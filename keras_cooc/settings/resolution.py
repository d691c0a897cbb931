"""From the options that a user gives to whole, checked settings."""

import difflib
import math
from dataclasses import Field
from typing import Any, get_origin

from keras_cooc.settings.backbones import BACKBONES, GIVEN, network
from keras_cooc.settings.methods import METHODS, used_options
from keras_cooc.settings.options import OPTIONS, Settings, View, flatten, unflatten
from keras_cooc.settings.presets import PRESETS

# These go first where a patch is an image of its own, or fc6's input.
LARGE_PATCHES = {"image_size": 224, "glance": 0, "patch_size": (96,), "salient": 1.0}
# These ask for work to be done, so a method that lacks it must refuse them, not pass them over.
_REQUESTS = ("epochs", "tune_epochs", "each_patch", "xy", "ldcnn", "second_backbone")


def resolve(preset: str | None = None, **options: Any) -> Settings:
    """Lay `options` over the preset, and both over the backbone's defaults.

    Raises:
        ValueError: if an option is unknown or impossible, alone or beside another.
    """
    if preset is not None and preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}; got {preset!r}.")
    chosen = {**PRESETS.get(preset or "", {}), **options}
    for name, value in chosen.items():
        if name not in OPTIONS:
            close = difflib.get_close_matches(name, OPTIONS, n=1)
            raise ValueError(f"No option {name!r}." + "".join(f" Try {n!r}." for n in close))
        chosen[name] = _checked(OPTIONS[name], value)

    for name, row in BACKBONES.items():
        if chosen.get("weights") in row.sources.keys() - {"imagenet"} and "backbone" not in options:
            chosen["backbone"] = name
    backbone = chosen.get("backbone", View.backbone)
    taken = METHODS[chosen.get("method", Settings.method)]
    # A preset runs on every backbone and with every method, without what does not apply there.
    if backbone != "vgg16" and "fc6" not in options:
        chosen.pop("fc6", None)
    for name in ("epochs", "tune_epochs"):
        if name not in taken and name not in options:
            chosen.pop(name, None)
    # These describe the paper's one vector and last layer.
    stages = chosen.get("epochs") or chosen.get("tune_epochs")
    if stages or "join" in options or chosen.get("head", "cosine") != "cosine":
        if options.get("combine") and (stages or chosen.get("head", "cosine") != "cosine"):
            raise ValueError(
                "combine has closed-form cosine heads, so no epochs and no other head."
            )
        chosen.setdefault("combine", False)
    if (
        not ("combine" in taken and chosen.get("combine", True))
        and "second_backbone" not in options
    ):
        chosen.pop("second_backbone", None)
    if "patch_size" in taken and (chosen.get("each_patch") or chosen.get("fc6")):
        chosen = {**LARGE_PATCHES, **chosen}
    if chosen.get("fc6") and "join" not in options:
        chosen["join"] = True

    settings = unflatten({**flatten(Settings()), **network(backbone).family.defaults, **chosen})
    _check_view(settings.view)
    _check_method(settings)
    return settings


def _checked(setting: Field, value: Any) -> Any:
    """Return the value of a setting; as a tuple if the setting takes one value or several."""
    if get_origin(setting.type) is not tuple:
        return _check(setting, setting.type, value)
    values = value if isinstance(value, tuple | list) and value else [value]
    return tuple(dict.fromkeys(_check(setting, int, each) for each in values))


def _check(setting: Field, kind: Any, value: Any) -> Any:
    allowed = setting.metadata
    if getattr(value, "ndim", None) == 0:  # one of NumPy's numbers, as from a sweep over an array
        value = value.item()
    if not isinstance(value, int | float if kind is float else kind):
        expected = getattr(kind, "__name__", kind)
        raise ValueError(f"{setting.name} must be of type {expected}; got {value!r}.")
    given = setting.name == "backbone" and str(value).startswith(GIVEN.name)
    if "choices" in allowed and value not in (*allowed["choices"], None) and not given:
        choices = ", ".join(allowed["choices"])
        raise ValueError(f"{setting.name} must be one of {choices}; got {value!r}.")
    if "least" in allowed and value is not None:
        least, most = allowed["least"], allowed.get("most", math.inf)
        if not least <= value <= most:
            span = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise ValueError(f"{setting.name} must be {span}; got {value}.")
    return value


def _check_view(view: View) -> None:
    family = network(view.backbone).family
    if view.glance and not family.attention:
        raise ValueError(f"glance needs DINOv2's attention, which {view.backbone} lacks.")
    for name, side in (("image_size", view.image_size), ("glance", view.glance)):
        if side % family.multiple_of:
            raise ValueError(
                f"{name} must be a multiple of {family.multiple_of} on {view.backbone}; got {side}."
            )
    if view.image_size < family.least_side:
        raise ValueError(f"image_size must be at least {family.least_side} on {view.backbone}.")
    if view.fc6 and view.backbone != "vgg16":
        raise ValueError(f"fc6 is a layer of vgg16, not of {view.backbone}.")
    if view.fc6 and view.image_size % 224:
        raise ValueError(f"fc6 needs an image_size that 224 divides; got {view.image_size}.")


def _check_method(settings: Settings) -> None:
    values, used = flatten(settings), used_options(settings)
    for name in _REQUESTS:
        if values[name] and name not in used:
            others = " or ".join(method for method, taken in METHODS.items() if name in taken)
            if needs := METHODS[settings.method].get(name):
                raise ValueError(f"{name} needs {' or '.join(needs)}.")
            raise ValueError(f"{name} does not apply to {settings.method}; choose {others}.")
    view, patches = settings.view, settings.patches
    if "patch_size" in used and max(patches.patch_size) > view.image_size:
        raise ValueError(
            f"patch_size must be at most image_size ({view.image_size}); "
            f"got {max(patches.patch_size)}."
        )
    if settings.training.tune_epochs and network(view.backbone).family is GIVEN:
        raise ValueError("tune_epochs needs one of the named backbones.")
    if patches.each_patch and view.glance:
        raise ValueError("each_patch covers the whole photo, so glance must be 0.")
