"""Imports point one way: down the table of docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "keras_cooc"
TABLE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
ROOMS = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", TABLE, re.MULTILINE)
FILES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def room_of(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_rooms(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            above = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                package, *inside = [*above, *alias.name.split(".")]
                if package.startswith("keras_cooc"):
                    yield inside[0] if inside and package == "keras_cooc" else "cli"


def test_the_table_names_every_room():
    assert sorted(ROOMS) == sorted({"cli", *map(room_of, FILES)})


@pytest.mark.parametrize("room", ROOMS[1:])
def test_a_room_imports_only_from_those_below_it(room):
    allowed = set(ROOMS[ROOMS.index(room) :])
    for file in FILES:
        if room_of(file) == room:
            assert set(imported_rooms(file)) <= allowed, file


def test_the_wheel_holds_every_package():
    listed = re.findall(r"^    (keras_cooc(?:\.\w+)*)$", (ROOT / "setup.cfg").read_text(), re.M)
    found = [".".join(file.parent.relative_to(ROOT).parts) for file in PACKAGE.rglob("__init__.py")]
    assert sorted(listed) == sorted(found)
