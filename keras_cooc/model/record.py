"""How a classifier came to be, and how each format of the model folder wrote that down."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from keras_cooc.settings import Settings, flatten, unflatten

Json = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """How a classifier came to be.

    Attributes:
        settings: Those of the fit. Of several values that were tried, the one that was kept.
        data: The name of the photos.
        weights: Where the backbone's weights came from.
        figures: `Evaluation.figures` of the held-out photos, if there were any.
        history: A row for each epoch of gradient descent.
        choices: A row for each part that the fit could use: its `name`, whether it is `used`, and
            the `finding` in words.
    """

    settings: Settings
    data: str = ""
    weights: str = ""
    figures: Json = field(default_factory=dict)
    history: list[Json] = field(default_factory=list)
    choices: list[Json] = field(default_factory=list)

    def to_json(self) -> Json:
        """Return the record in the newest format."""
        return {**asdict(self), "settings": flatten(self.settings)}


def _read_format_1(saved: Json) -> Record:
    options = {
        **saved["settings"],
        "combine": False,
        "second_backbone": None,
        "target_accuracy": 0.0,
    }
    return _read_format_2({**saved, "settings": options, "choices": []})


def _read_format_2(saved: Json) -> Record:
    options = {
        name: tuple(x) if isinstance(x, list) else x for name, x in saved["settings"].items()
    }
    return Record(**{**saved, "settings": unflatten(options)})


# A reader states all that its format left unsaid, and never asks today's defaults or checks.
READERS: dict[int, Callable[[Json], Record]] = {1: _read_format_1, 2: _read_format_2}
FORMAT_VERSION = max(READERS)
