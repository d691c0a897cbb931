"""Each option's name, default, limits and help."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from keras_cooc.settings.backbones import BACKBONES

TOP = 5  # how many classes a prediction names unless told


def option(default: Any, text: str, **allowed: Any) -> Any:
    """Declare a setting with its help text, and its `choices` or its `least` and `most`."""
    return field(default=default, metadata={"help": text, **allowed})


@dataclass(frozen=True)
class View:
    """How the backbone sees a photo. Other values mean another pass over the photos."""

    backbone: str = option(
        "dinov2-small",
        "Pretrained network. Larger ones are more accurate, and slower.",
        choices=tuple(BACKBONES),
    )
    weights: str | None = option(
        None, "Other weights for the backbone: a local file or folder, or hf://OWNER/NAME."
    )
    second_backbone: str | None = option(
        None,
        "Another network, best of another kind, whose descriptors are combined with the first's.",
        choices=tuple(BACKBONES),
    )
    image_size: int = option(
        224,
        "Side of the backbone's input, in pixels. Raise it when small details matter.",
        least=28,
        most=1036,
    )
    glance: int = option(
        154,
        "Side of DINOv2's first look, which finds the subject for a closer one; 0 for none.",
        least=0,
        most=518,
    )
    taps: int = option(1, "How many of the backbone's last layers carry a block.", least=1, most=5)
    fc6: bool = option(False, "Take VGG16's 4096-d dense layer as the global vector.")


@dataclass(frozen=True)
class Blocks:
    """The co-occurrence blocks."""

    combine: bool = option(
        True,
        "Try several descriptors and the closer look, and weigh them by cross-validation. "
        "Off, the blocks feed one last layer, as in the paper.",
    )
    filters: int = option(64, "Maps after each block's 1×1 convolution.", least=2, most=512)
    max_offset: int | None = option(
        2, "Largest offset that a block searches, in cells, or 'all'.", least=0
    )
    smoothing: float = option(0.0, "σ of the Gaussian on the maps; 0 for none.", least=0, most=8)
    relu: bool = option(True, "Rectify the maps.")
    start: str = option(
        "parts",
        "Initialise the 1×1 convolutions by clustering, by PCA, or at random.",
        choices=("parts", "pca", "he"),
    )
    join: bool = option(True, "With --no-combine, join the global vector to the blocks' vectors.")


@dataclass(frozen=True)
class Patches:
    """The patches and their mixture. Of several values, the best on held-out photos is kept."""

    patch_size: tuple[int, ...] = option(
        (14,), "Side of a patch, in pixels. Give several to try each and keep the best.", least=1
    )
    each_patch: bool = option(False, "Run the network on each patch, as the paper does (slow).")
    salient: float = option(
        0.125, "Share of the patches to keep: the most attended or active.", least=0.001, most=1
    )
    ldcnn: bool = option(False, "Shorten features by a retrained layer, not by PCA.")
    descriptor_size: int = option(128, "Values that describe a patch.", least=2, most=1024)
    xy: bool = option(False, "Append each patch's place to its descriptor, for aligned photos.")
    components: tuple[int, ...] = option(
        (2, 8, 32),
        "Gaussians in the background model. Give several to try each and keep the best.",
        least=1,
        most=4096,
    )
    centred_ubm: bool = option(
        True, "Train the background model on how patches vary within a photo."
    )
    rank: tuple[int, ...] = option(
        (32,),
        "Size of ISV's session subspace. Give several to try each and keep the best.",
        least=1,
        most=512,
    )
    unit_offsets: bool = option(True, "Score as if each class's offset had unit length.")


@dataclass(frozen=True)
class Training:
    """The gradient stages and the last layer."""

    head: str = option(
        "cosine", "Last layer. The papers use dense and svm.", choices=("cosine", "dense", "svm")
    )
    epochs: int = option(0, "Most epochs of stage one, which trains the blocks.", least=0)
    tune_epochs: int = option(
        0, "Most epochs of stage two, which trains the tapped layers too.", least=0
    )
    learning_rate: float = option(0.1, "SGD's rate in both stages.", least=1e-9, most=100)
    batch_size: int = option(
        16, "Photos in a step of either stage, on all devices together.", least=1, most=4096
    )
    augment: bool = option(
        False, "Also train on each photo's mirror image, which takes twice as long."
    )


@dataclass(frozen=True)
class Settings:
    """Everything that decides a fit, apart from the photos."""

    method: str = option(
        "cooc",
        "Tell classes apart by co-occurrence, by patch models, or by a linear baseline.",
        choices=("cooc", "gmm", "isv", "linear"),
    )
    seed: int = option(0, "Seed of every split and initialisation.", least=0, most=2**31 - 1)
    target_accuracy: float = option(
        0.95,
        'How often the answers without "not sure" are to be right. Higher flags more photos.',
        least=0,
        most=0.999,
    )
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


def flatten(settings: Settings) -> dict[str, Any]:
    """Return the value of every option."""
    flat = asdict(settings)
    for name in GROUPS:
        flat |= flat.pop(name)
    return flat


def unflatten(values: Mapping[str, Any]) -> Settings:
    """Undo `flatten`. Every option must be there: nothing is checked, and no default is used."""

    def pick(group: type) -> dict[str, Any]:
        return {each.name: values[each.name] for each in fields(group) if each.metadata}

    groups = {name: group(**pick(group)) for name, group in GROUPS.items()}
    return Settings(**pick(Settings), **groups)
