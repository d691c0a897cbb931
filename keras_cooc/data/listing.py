"""What every source of photos gives: labelled examples in a fixed order."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from keras_cooc.system.storage import safe_name

Box = tuple[float, float, float, float]

# What people call the splits, in lower case, and what we call them.
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "eval"], "test"),
}


@dataclass(frozen=True)
class Example:
    """One labelled photo.

    Attributes:
        path: The photo's file.
        label: The name of its class, stored in Unicode's composed form.
        split: "train", "val", "test" or "enrol"; None when the source gives none.
        group: Examples of one group stay on one side of any split that we make.
        box: (x0, y0, x1, y1) in pixels of the upright photo, which is cropped to it.
        digest: A hash of the file's bytes and the box, filled in by `survey`.
        thumbnail: About a kilobyte of its pixels, by which copies are found; likewise.

    Example:
        >>> Example("photo.jpg", "Arctic tern", split="train").name
        ('Arctic tern', 'photo.jpg')
    """

    path: Path
    label: str
    split: str | None = None
    group: str | None = None
    box: Box | None = None
    digest: str | None = None
    thumbnail: bytes | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))
        # macOS spells accented folder names in another form than a table or Linux does.
        object.__setattr__(self, "label", unicodedata.normalize("NFC", self.label))

    @property
    def name(self) -> tuple[str, str]:
        """The label and the file's name, which are the same in every copy of a data set."""
        return self.label, unicodedata.normalize("NFC", self.path.name)

    @property
    def key(self) -> str:
        """A hash of the surveyed picture, whatever its file's name, tags or lossless format."""
        return hashlib.sha256(self.thumbnail or str(self.digest).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Listing:
    """A data set.

    Attributes:
        name: A short name, stored in a form that is safe as a folder's name.
        examples: The photos, in the same order on every run.
        note: What the user should be told about the source, in plain sentences.
        root: The folder from which messages give the photos' paths.

    Example:
        >>> Listing("terns", (Example("a.jpg", "Common"), Example("b.jpg", "Arctic"))).classes
        ['Arctic', 'Common']
    """

    name: str
    examples: tuple[Example, ...]
    note: str = ""
    root: Path | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", safe_name(self.name, "photos"))

    @property
    def classes(self) -> list[str]:
        """The class names, sorted."""
        return sorted({example.label for example in self.examples})

    def split(self, name: str | None) -> tuple[Example, ...]:
        """Return the examples of one split; None gives those that have no split."""
        return tuple(example for example in self.examples if example.split == name)


def split_in(name: str) -> str | None:
    """Return the split that one of a name's words says, as in `seg_train` or `TestImages`."""
    words = map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def spelling(label: str) -> str:
    """Return what is left of a label without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", label.casefold())
