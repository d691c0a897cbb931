"""The backbone table: each network's weights, their normalisation, and the layout of its maps."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Normalisation(NamedTuple):
    """What a set of weights expects of its pixels: (value in 0–1 − mean) / deviation."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    bgr: bool = False


IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SYMMETRIC = Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
CAFFE = Normalisation((103.939 / 255, 116.779 / 255, 123.68 / 255), (1 / 255,) * 3, bgr=True)


@dataclass(frozen=True)
class Family:
    """What all sizes of one architecture share.

    Attributes:
        name: Begins the name of each of its backbones, and names its builder.
        strides: Those of its maps, in pixels. Without any, a map's cells tile the input evenly.
        centred: Whether cell i is centred on pixel i × stride, and not on the middle of its tile.
        multiple_of: What the input's side must be a multiple of.
        least_side: The smallest input.
        attention: Whether a class token's attention marks the subject.
        rectified: Whether its maps follow a ReLU.
        defaults: The options whose defaults differ from those that suit DINOv2.
    """

    name: str
    strides: tuple[int, ...] = ()
    centred: bool = False
    multiple_of: int = 1
    least_side: int = 32
    attention: bool = False
    rectified: bool = False
    defaults: dict[str, Any] = field(default_factory=dict)

    def span(self, cells: int, side: int) -> tuple[float, float]:
        """Return where a row of a map's cells starts and ends, as fractions of the input's side."""
        strides = self.strides or (side / cells,)
        stride = min(strides, key=lambda stride: abs(side / stride - cells))
        start = (1 - stride) / 2 if self.centred else 0
        return start / side, (start + cells * stride) / side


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

DINOV2 = Family("dinov2", (14,), multiple_of=14, least_side=28, attention=True)
SIGLIP = Family("siglip", multiple_of=16, defaults={"glance": 0, "patch_size": (16,)})
# A Keras model of the caller's, which is named "keras:" and then as it names itself.
GIVEN = Family("keras:", least_side=28, defaults={**CONVOLUTIONAL, "image_size": 224})
RESNET = Family("resnet", (4, 8, 16, 32), centred=True, rectified=True, defaults=CONVOLUTIONAL)
VGG = Family("vgg", (1, 2, 4, 8, 16), rectified=True, defaults=CONVOLUTIONAL)


@dataclass(frozen=True)
class Network:
    """A row of the table.

    Attributes:
        family: Its architecture.
        sources: Its pretrained weights in order of preference, each with its normalisation:
            "imagenet" for those of `keras.applications`, or a Hugging Face model.
    """

    family: Family
    sources: dict[str, Normalisation] = field(default_factory=dict)


BACKBONES = {
    "dinov2-small": Network(DINOV2, {"hf://facebook/dinov2-small": IMAGENET}),
    "dinov2-base": Network(DINOV2, {"hf://facebook/dinov2-base": IMAGENET}),
    "dinov2-large": Network(DINOV2, {"hf://facebook/dinov2-large": IMAGENET}),
    "dinov2-registers-small": Network(
        DINOV2, {"hf://facebook/dinov2-with-registers-small": IMAGENET}
    ),
    "dinov2-registers-base": Network(
        DINOV2, {"hf://facebook/dinov2-with-registers-base": IMAGENET}
    ),
    "siglip2-base": Network(SIGLIP, {"hf://google/siglip2-base-patch16-224": SYMMETRIC}),
    "resnet18": Network(RESNET, {"hf://timm/resnet18.a1_in1k": IMAGENET}),
    "resnet50": Network(RESNET, {"hf://timm/resnet50.a1_in1k": IMAGENET}),
    "resnet152": Network(RESNET, {"imagenet": CAFFE, "hf://timm/resnet152.a1_in1k": IMAGENET}),
    "vgg16": Network(VGG, {"imagenet": CAFFE, "hf://timm/vgg16.tv_in1k": IMAGENET}),
}

# The commits that were tested, so that a change on the hub cannot change a fit.
REVISIONS = {
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-with-registers-base": "a1d738ccfa7ae170945f210395d99dde8adb1805",
    "facebook/dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def network(name: str) -> Network:
    """Return a backbone's row. Another size of a family gets one without weights."""
    if name in BACKBONES:
        return BACKBONES[name]
    families = [GIVEN, *(row.family for row in BACKBONES.values())]
    return Network(next(family for family in families if name.startswith(family.name)))
