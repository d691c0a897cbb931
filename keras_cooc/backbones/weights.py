"""Where a backbone's weights are, and the preprocessing that goes with them."""

import logging
from pathlib import Path

import huggingface_hub
import keras
import numpy as np

logger = logging.getLogger(__name__)

HUB_FILES = ("config.json", "model.safetensors")


def locate(source: str) -> Path | None:
    """Return the local path of some weights, or None for those of `keras.applications`."""
    if source == "imagenet":
        return None
    if source.startswith("hf://"):
        return _download(source.removeprefix("hf://"))
    path = Path(source).expanduser()
    if not path.exists():
        raise FileNotFoundError("no such file or folder")
    return path.parent if path.name in HUB_FILES else path


def _download(model: str) -> Path:
    # Asking the cache first spares a warm run the network, and an offline one its retries.
    files = [huggingface_hub.try_to_load_from_cache(model, name) for name in HUB_FILES]
    if not all(isinstance(file, str) for file in files):
        logger.info("Downloading the weights of %s", model)
        files = [huggingface_hub.hf_hub_download(model, name) for name in HUB_FILES]
    return Path(str(files[0])).parent


def standardize(pixels: keras.KerasTensor) -> keras.KerasTensor:
    """Prepare RGB in 0–255 for weights trained in PyTorch: ImageNet's mean and deviation."""
    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    scale, offset = 1 / (255 * deviation), -mean / deviation
    return keras.layers.Rescaling(scale.tolist(), offset.tolist())(pixels)


def caffe(pixels: keras.KerasTensor) -> keras.KerasTensor:
    """Prepare RGB in 0–255 for Keras's own VGG16 and ResNet152 weights: centred BGR."""
    return keras.layers.Rescaling(1.0, [-103.939, -116.779, -123.68])(keras.ops.flip(pixels, -1))
