"""The library's settings as options of `fit`, so that each name and default stands once."""

import re
from dataclasses import Field, fields
from types import NoneType
from typing import Any, get_args, get_origin

import click
from click.core import ParameterSource

from .light import settings

_COMMON = (
    "out",
    "data_dir",
    "preset",
    "method",
    "backbone",
    "weights",
    "image_size",
    "augment",
    "target_accuracy",
    "seed",
)
_TITLES = {
    "view": "More on the backbone",
    "blocks": "Co-occurrence blocks (--method cooc)",
    "patches": "Patch models (--method gmm or isv)",
    "training": "The last layer and gradient descent",
}


class _NumberOrAll(click.ParamType):
    name = "N|all"

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return None if value == "all" else click.INT.convert(value, param, ctx)


class _CommaList(click.ParamType):
    name = "a,b,..."

    def __init__(self, item: type) -> None:
        self.item = click.types.convert_type(item)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return tuple(self.item.convert(each.strip(), param, ctx) for each in value.split(","))


class FitCommand(click.Command):
    """A command with an option for each setting, and help that puts the common ones first."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += map(_option, settings.OPTIONS.values())

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        params = {
            each.name: each for each in self.get_params(ctx) if isinstance(each, click.Option)
        }
        sections = {"Options": [params.pop(name) for name in _COMMON]}
        sections["Data that could be read in two ways"] = [
            params.pop(name) for name in ("label_column", "class_depth")
        ]
        for key, group in settings.GROUPS.items():
            names = [each.name for each in fields(group) if each.name in params]
            sections[_TITLES[key]] = [params.pop(name) for name in names]
        sections["Options"] += params.values()
        for title, members in sections.items():
            with formatter.section(title):
                formatter.write_dl([row for each in members if (row := each.get_help_record(ctx))])


def given(preset: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user typed, which alone may override a preset.

    Raises:
        click.UsageError: if one is impossible.
    """
    source = click.get_current_context().get_parameter_source
    typed = {name: x for name, x in options.items() if source(name) is ParameterSource.COMMANDLINE}
    try:
        settings.resolve(preset, **typed)
    except ValueError as error:
        # The library's messages begin with the setting's name, as Python spells it.
        message = re.sub(
            r"^\w+|\w+_\w+",
            lambda word: flag(word[0]) if word[0] in settings.OPTIONS else word[0],
            str(error),
        )
        raise click.UsageError(message) from None
    return typed


def flag(name: str) -> str:
    """Return the option that sets the setting `name`."""
    return "--" + name.replace("_", "-")


def default(setting: Field) -> str:
    """Describe a setting's default as it would be typed, or return "" if it has none."""

    def typed(value: Any) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)

    text = "" if setting.default is None else typed(setting.default)
    if setting.name in (others := settings.backbones.CONVOLUTIONAL):
        text += f"; {typed(others[setting.name])} on ResNet and VGG"
    return text


def _option(setting: Field) -> click.Option:
    name, text = flag(setting.name), setting.metadata["help"]
    if shown := default(setting):
        text += f"  [default: {shown}]"
    if setting.type is bool:
        return click.Option([f"{name}/--no-{name[2:]}"], help=text)
    return click.Option([name], type=_type(setting), help=text)


def _type(setting: Field) -> Any:
    if "choices" in setting.metadata:
        return click.Choice(setting.metadata["choices"])
    if get_origin(setting.type) is tuple:
        return _CommaList(get_args(setting.type)[0])
    if setting.type == int | None:
        return _NumberOrAll()
    return next(kind for kind in get_args(setting.type) or [setting.type] if kind is not NoneType)
