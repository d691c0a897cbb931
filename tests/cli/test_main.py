import re
from pathlib import Path

import pytest

from keras_cooc_cli import options
from keras_cooc_cli.light import settings
from keras_cooc_cli.main import main

REFERENCE = Path(__file__).parents[2] / "docs" / "commands.md"


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--help", 0, "predict"),
        ("fit --help", 0, "[default: dinov2-small]"),
        ("fit demo --backbon resnet18", 2, "--backbone"),
        ("fit demo --image-size 100", 2, "--image-size must be a multiple of 14"),
        ("predict . missing.jpg", 2, "missing.jpg"),
        ("cache list", 0, "cache"),
    ],
)
def test_quick_answers_load_no_tensorflow(spawn, words, status, said):
    process = spawn(*words.split(), PYTHONPROFILEIMPORTTIME="1")
    out, err = process.communicate()
    imported = set(re.findall(r"^import time:.*\| +(\w+)", err, re.MULTILINE))
    assert process.returncode == status
    assert said in " ".join((out + err).split())
    assert "click" in imported
    assert not imported & {"tensorflow", "keras", "numpy"}


def test_help_lists_every_option_once_and_the_common_ones_first(run):
    listed = re.findall(r"^  (?:-h, )?(--[\w-]+)", run("fit", "--help").stdout, re.MULTILINE)
    assert listed[:5] == ["--out", "--data-dir", "--preset", "--method", "--backbone"]
    assert listed.index("--help") < 12
    own = ["--data-dir", "--label-column", "--class-depth", "--out", "--preset", "--help"]
    assert sorted(listed) == sorted([*own, *map(options.flag, settings.OPTIONS)])


def test_the_reference_gives_every_setting_as_it_is():
    expected = [
        f"| `{options.flag(name)}` | {options.default(setting)} | {setting.metadata['help']}"
        + "".join(f" `{choice}`" for choice in setting.metadata.get("choices", ()))
        + " |"
        for name, setting in settings.OPTIONS.items()
    ]
    table = REFERENCE.read_text().partition("| Setting | Default | Meaning |\n|---|---|---|\n")[2]
    found = table.partition("\n\n")[0].splitlines()
    assert found == expected, "The table should be:\n" + "\n".join(expected)


def test_the_reference_names_every_preset():
    assert [name for name in settings.PRESETS if f"`{name}`" not in REFERENCE.read_text()] == []


@pytest.mark.parametrize("name", main.commands)
def test_the_reference_names_every_command_and_option(name):
    section = REFERENCE.read_text().partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    assert f"keras-cooc {name}" in section
    flags = [flag for each in main.commands[name].params for flag in each.opts if "--" in flag]
    assert [flag for flag in flags if flag not in section] == []
