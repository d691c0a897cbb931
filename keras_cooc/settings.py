"""Every name and default that `fit` takes.

This module imports only the standard library: the command reads it without loading TensorFlow.
"""

import difflib
import math
from dataclasses import Field, asdict, dataclass, field, fields
from typing import Any, get_origin

METHODS = ("cooc", "gmm", "isv", "linear")
TOP = 5  # how many classes a prediction names unless told


@dataclass(frozen=True)
class Network:
    """A row of the backbone table.

    `family` names the builder in `keras_cooc.backbones`. `sources` are the pretrained weights in
    order of preference: "imagenet" for those of `keras.applications`, or a Hugging Face model.
    """

    family: str
    sources: tuple[str, ...]


BACKBONES = {
    "dinov2-small": Network("dinov2", ("hf://facebook/dinov2-small",)),
    "dinov2-base": Network("dinov2", ("hf://facebook/dinov2-base",)),
    "resnet18": Network("resnet", ("hf://timm/resnet18.a1_in1k",)),
    "resnet50": Network("resnet", ("hf://timm/resnet50.a1_in1k",)),
    "resnet152": Network("resnet152", ("imagenet",)),
    "vgg16": Network("vgg16", ("imagenet", "hf://timm/vgg16.tv_in1k")),
}


def option(default: Any, text: str, **allowed: Any) -> Any:
    """Declare a setting with its help text, and its `choices` or its `least` and `most`."""
    return field(default=default, metadata={"help": text, **allowed})


@dataclass(frozen=True)
class View:
    """How the backbone sees a photo. Other values mean another pass over the photos."""

    backbone: str = option("dinov2-small", "Pretrained network.", choices=tuple(BACKBONES))
    weights: str | None = option(
        None, "The backbone's weights: a local file or folder, or hf://OWNER/NAME."
    )
    image_size: int = option(224, "Side of the backbone's input, in pixels.", least=28, most=1036)
    glance: int = option(
        154, "Side of DINOv2's first look, which finds the subject; 0 for none.", least=0, most=518
    )
    taps: int = option(1, "How many of the backbone's last layers carry a block.", least=1, most=5)
    fc6: bool = option(False, "Take VGG16's 4096-d dense layer as the global vector.")


@dataclass(frozen=True)
class Blocks:
    """The co-occurrence blocks."""

    filters: int = option(64, "Maps after each 1×1 convolution.", least=2, most=512)
    max_offset: int | None = option(2, "Largest offset searched, or 'all'.", least=0)
    smoothing: float = option(0.0, "σ of the Gaussian on the maps; 0 for none.", least=0, most=8)
    relu: bool = option(True, "Rectify the maps.")
    start: str = option("parts", "Start of the 1×1 convolutions.", choices=("parts", "pca", "he"))
    join: bool = option(True, "Join the backbone's global vector to the blocks' vectors.")


@dataclass(frozen=True)
class Patches:
    """The patches and their mixture, for gmm and isv. Of several values, the best is kept."""

    patch_size: tuple[int, ...] = option(
        (14,), "Side of a patch, in pixels. Of several, the best is kept.", least=1
    )
    each_patch: bool = option(False, "Run the network on each patch, as the paper does (slow).")
    salient: float = option(
        0.125, "Share of the patches to keep: the most attended or active.", least=0.001, most=1
    )
    ldcnn: bool = option(False, "Shorten features by a retrained layer, not by PCA.")
    descriptor_size: int = option(128, "Values that describe a patch.", least=2, most=1024)
    xy: bool = option(False, "Append each patch's place to its descriptor.")
    components: tuple[int, ...] = option(
        (2, 8, 32), "Gaussians in the background model. Of several, the best.", least=1, most=4096
    )
    centred_ubm: bool = option(True, "Learn that model from how patches vary within a photo.")
    rank: tuple[int, ...] = option(
        (32,), "Size of ISV's session subspace. Of several, the best.", least=1, most=512
    )
    unit_offsets: bool = option(True, "Score as if each class's offset had unit length.")


@dataclass(frozen=True)
class Training:
    """The gradient stages and the last layer."""

    head: str = option("cosine", "Last layer.", choices=("cosine", "dense", "svm"))
    epochs: int = option(0, "Most epochs of stage one, on the blocks.", least=0)
    tune_epochs: int = option(0, "Most epochs of stage two, on the tapped layers too.", least=0)
    learning_rate: float = option(0.1, "SGD's rate.", least=1e-9, most=100)
    batch_size: int = option(16, "Photos a step, on all devices together.", least=1, most=4096)
    augment: bool = option(False, "Also learn from each training photo's mirror image.")


@dataclass(frozen=True)
class Settings:
    """Everything that decides a fit, apart from the photos."""

    method: str = option("cooc", "How to tell the classes apart.", choices=METHODS)
    seed: int = option(0, "Seed of every split and random start.", least=0, most=2**31 - 1)
    view: View = View()
    blocks: Blocks = Blocks()
    patches: Patches = Patches()
    training: Training = Training()


GROUPS: dict[str, Any] = {part.name: part.type for part in fields(Settings) if not part.metadata}
OPTIONS = {
    setting.name: setting
    for group in (Settings, *GROUPS.values())
    for setting in fields(group)
    if setting.metadata
}

# The dataclasses' defaults suit DINOv2. These replace them on the other backbones.
CONVOLUTIONAL = {
    "image_size": 448,
    "glance": 0,
    "filters": 128,
    "start": "pca",
    "join": False,
    "patch_size": (32,),
    "salient": 0.25,
    "descriptor_size": 256,
}
# These go first where a patch is an image of its own, or fc6's input.
LARGE_PATCHES = {"image_size": 224, "glance": 0, "patch_size": (96,), "salient": 1.0}

_LOCAL = {"backbone": "vgg16", "fc6": True, "image_size": 224, "descriptor_size": 128}
_LOCAL_SVM = {**_LOCAL, "method": "linear", "head": "svm"}
_LOCAL_GMM = {
    **_LOCAL,
    "method": "gmm",
    "patch_size": (32, 64, 128),
    "salient": 1.0,
    "centred_ubm": False,
    "unit_offsets": False,
}
_PAPER = {
    "taps": 3,
    "filters": 128,
    "max_offset": None,
    "smoothing": 0.5,
    "join": False,
    "start": "he",
    "epochs": 6,
    "tune_epochs": 2,
}
PRESETS: dict[str, dict[str, Any]] = {
    "best": {"backbone": "dinov2-base", "image_size": 336, "taps": 2},
    "paper-vgg16": {**_PAPER, "backbone": "vgg16", "image_size": 448, "head": "svm"},
    "paper-resnet152": {**_PAPER, "backbone": "resnet152", "image_size": 448, "head": "dense"},
    "svm-cnn": _LOCAL_SVM,
    "svm-ldcnn": {**_LOCAL_SVM, "ldcnn": True},
    "gmm-pca-cnn": _LOCAL_GMM,
    "gmm-ldcnn": {**_LOCAL_GMM, "ldcnn": True},
    "gmm-ldcnn-xy": {**_LOCAL_GMM, "ldcnn": True, "xy": True},
}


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

    if chosen.get("backbone") != "vgg16" and "fc6" not in options:
        chosen.pop("fc6", None)  # the presets that use it run on every backbone
    if chosen.get("method") in ("gmm", "isv") and (chosen.get("each_patch") or chosen.get("fc6")):
        chosen = {**LARGE_PATCHES, **chosen}
    if BACKBONES[chosen.get("backbone", View.backbone)].family != "dinov2":
        chosen = {**CONVOLUTIONAL, **chosen}
    if chosen.get("method", Settings.method) != "cooc":  # a preset's stages have nothing to train
        chosen |= {name: options.get(name, 0) for name in ("epochs", "tune_epochs")}
    if chosen.get("fc6") and "join" not in options:
        chosen["join"] = True

    def pick(group: type) -> dict[str, Any]:
        return {each.name: chosen[each.name] for each in fields(group) if each.name in chosen}

    settings = Settings(
        **pick(Settings), **{n: group(**pick(group)) for n, group in GROUPS.items()}
    )
    _check_view(settings.view)
    _check_method(settings)
    return settings


def flatten(settings: Settings) -> dict[str, Any]:
    """Return the options that `resolve` turns into `settings`."""
    flat = asdict(settings)
    for name in GROUPS:
        flat |= flat.pop(name)
    return flat


def idle(settings: Settings) -> set[str]:
    """Return the options that play no part in a fit with these settings."""
    blocks, patches = ({each.name for each in fields(group)} for group in (Blocks, Patches))
    retrained = {"ldcnn", "descriptor_size"} if settings.patches.ldcnn else set()
    names = {
        "cooc": patches,
        "linear": blocks | (patches - retrained),
        "gmm": blocks | {"rank", "head"},
        "isv": blocks | {"head"},
    }[settings.method]
    stages = settings.training.epochs or settings.training.tune_epochs
    return names if stages else names | {"learning_rate", "batch_size"}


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
    if "choices" in allowed and value not in allowed["choices"]:
        choices = ", ".join(allowed["choices"])
        raise ValueError(f"{setting.name} must be one of {choices}; got {value!r}.")
    if "least" in allowed and value is not None:
        least, most = allowed["least"], allowed.get("most", math.inf)
        if not least <= value <= most:
            span = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise ValueError(f"{setting.name} must be {span}; got {value}.")
    return value


def _check_view(view: View) -> None:
    if BACKBONES[view.backbone].family == "dinov2":
        for name, side in (("image_size", view.image_size), ("glance", view.glance)):
            if side % 14:
                raise ValueError(f"{name} must be a multiple of 14 on {view.backbone}; got {side}.")
    elif view.glance:
        raise ValueError(f"glance needs DINOv2's attention, which {view.backbone} lacks.")
    elif view.image_size < 32:
        raise ValueError(f"image_size must be at least 32 on {view.backbone}.")
    if view.fc6 and view.backbone != "vgg16":
        raise ValueError(f"fc6 is a layer of vgg16, not of {view.backbone}.")
    if view.fc6 and view.image_size % 224:
        raise ValueError(f"fc6 needs an image_size that 224 divides; got {view.image_size}.")


def _check_method(settings: Settings) -> None:
    method, view, patches = settings.method, settings.view, settings.patches
    for name in ("epochs", "tune_epochs"):
        if getattr(settings.training, name) and method != "cooc":
            raise ValueError(f"{name} trains co-occurrence blocks, which {method} lacks.")
    if method not in ("gmm", "isv"):
        for name in ("each_patch", "xy", *["ldcnn"] * (method != "linear")):
            if getattr(patches, name):
                raise ValueError(f"{name} does not apply to {method}; choose gmm or isv.")
        return
    if max(patches.patch_size) > view.image_size:
        raise ValueError(
            f"patch_size must be at most image_size ({view.image_size}); "
            f"got {max(patches.patch_size)}."
        )
    if patches.each_patch and view.glance:
        raise ValueError("each_patch covers the whole photo, so glance must be 0.")
