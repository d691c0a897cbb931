"""Where a backbone's weights are, and the normalisation that goes with them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors

from keras_cooc.backbones import hub
from keras_cooc.settings.backbones import BACKBONES, CAFFE, IMAGENET, SYMMETRIC, Normalisation

CONFIG, TENSORS, PREPROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"

_FAMILIES = {
    "dinov2": "dinov2",
    "dinov2_with_registers": "dinov2-registers",
    "siglip": "siglip2",
    "siglip_vision_model": "siglip2",
}
_SIZES = {384: "small", 768: "base", 1024: "large"}
_IN_THE_TABLE = {source: x for row in BACKBONES.values() for source, x in row.sources.items()}


@dataclass(frozen=True)
class Weights:
    """A set of pretrained weights.

    Attributes:
        path: Their file, or None for those that `keras.applications` downloads.
        config: What `config.json` says, if there is one beside them.
        normalisation: The one that they were trained with.
    """

    path: Path | None
    config: dict[str, Any]
    normalisation: Normalisation

    @property
    def for_keras(self) -> bool:
        """Whether they are for `keras.applications`, and not in PyTorch's layout."""
        return self.path is None or self.path.suffix == ".h5"

    @property
    def name(self) -> str | None:
        """The network that they belong to, in the words of the backbone table, if they say."""
        if self.for_keras or "architecture" in self.config:
            return self.config.get("architecture")
        config = self.config.get("vision_config", self.config)
        family = _FAMILIES.get(self.config.get("model_type", ""))
        if family == "siglip2" and self.config.get("text_config", {}).get("vocab_size") != 256_000:
            family = "siglip"  # the second version differs only in training and in its vocabulary
        width = config.get("hidden_size", 768)
        return family and f"{family}-{_SIZES.get(width, f'{width}-wide')}"

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Return the arrays by name, in float32: only those under `prefix`, if there are any."""
        with safetensors.safe_open(str(self.path), "numpy") as file:
            names = file.keys()
            names = [name for name in names if name.startswith(prefix)] or names
            return {
                name.removeprefix(prefix): file.get_tensor(name).astype(np.float32, copy=False)
                for name in names
            }


def locate(source: str, family: str = "") -> Weights:
    """Find the weights that `source` names for a family of networks; download them if need be."""
    if source == "imagenet":
        return Weights(None, {}, _IN_THE_TABLE[source])
    path = _download(source, family) if source.startswith("hf://") else Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError("no such file or folder")
    if path.suffix == ".h5":
        return Weights(path, {}, CAFFE)
    folder = path if path.is_dir() else path.parent
    file = path if path.suffix == ".safetensors" else folder / TENSORS
    config = _read(folder / CONFIG)
    _check(config, family)
    return Weights(file, config, _IN_THE_TABLE.get(source) or _stated(folder, config))


def normalised(pixels: keras.KerasTensor, normalisation: Normalisation) -> keras.KerasTensor:
    """Prepare RGB in 0–255 for a set of weights."""
    mean, deviation, bgr = normalisation
    if bgr:
        pixels = keras.ops.flip(pixels, -1)
    # Not `Rescaling`, which looks up Keras's data format anew at every call.
    return keras.layers.Normalization(
        mean=[255 * x for x in mean], variance=[(255 * x) ** 2 for x in deviation]
    )(pixels)


def _stated(folder: Path, config: dict[str, Any]) -> Normalisation:
    """Return the normalisation that a checkpoint of timm or of transformers states."""
    if "mean" in (timm := config.get("pretrained_cfg", {})):
        return Normalisation(tuple(timm["mean"]), tuple(timm["std"]))
    if "image_mean" in (preprocessor := _read(folder / PREPROCESSOR)):
        return Normalisation(tuple(preprocessor["image_mean"]), tuple(preprocessor["image_std"]))
    return SYMMETRIC if config.get("model_type", "").startswith("siglip") else IMAGENET


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}


def _check(config: dict[str, Any], family: str) -> None:
    """Refuse a checkpoint of another kind of network, by what its config says."""
    kind = config.get("architecture") or config.get("model_type")
    is_ours = "architecture" in config or kind in _FAMILIES
    if not kind and family in _FAMILIES:
        raise ValueError(f"it has no {CONFIG} that says what network it is")
    if kind and not (is_ours and kind.startswith(family)):
        raise ValueError(
            f"it is a {kind} network, not a {family}. --weights takes DINOv2, SigLIP, and timm's "
            "ResNet and VGG16, each with a --backbone of its kind"
        )
    if config.get("use_swiglu_ffn"):
        raise ValueError("its SwiGLU layers, as in the giant DINOv2, are not supported")


def _download(source: str, family: str) -> Path:
    model = source.removeprefix("hf://")
    config = _read(hub.fetch(model, CONFIG))
    _check(config, family)
    if source not in _IN_THE_TABLE and "pretrained_cfg" not in config:
        with suppress(FileNotFoundError):
            hub.fetch(model, PREPROCESSOR)
    return hub.fetch(model, TENSORS, large=True)
