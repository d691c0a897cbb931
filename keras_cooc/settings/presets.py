"""Named sets of options."""

from typing import Any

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
    "combine": False,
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
    "best": {"backbone": "dinov2-base", "second_backbone": "siglip2-base"},
    "paper-vgg16": {**_PAPER, "backbone": "vgg16", "image_size": 448, "head": "svm"},
    "paper-resnet152": {**_PAPER, "backbone": "resnet152", "image_size": 448, "head": "dense"},
    "svm-cnn": _LOCAL_SVM,
    "svm-ldcnn": {**_LOCAL_SVM, "ldcnn": True},
    "gmm-pca-cnn": _LOCAL_GMM,
    "gmm-ldcnn": {**_LOCAL_GMM, "ldcnn": True},
    "gmm-ldcnn-xy": {**_LOCAL_GMM, "ldcnn": True, "xy": True},
}
