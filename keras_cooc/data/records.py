"""From JSON or JSON Lines to a table: a list of records, a mapping, or COCO's three lists."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

_VISIBLE = re.compile(r"[^\s\ufeff]")


def table(text: str) -> tuple[list[str], list[list[Any]]]:
    """Return the names of the columns, and the rows. A nested value's name is like `a.b`."""
    values = list(_values(text))
    try:
        records = _records(values[0]) if len(values) == 1 else values
        flat = [dict(_leaves(record)) for record in records]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is neither a list of records nor in COCO's form ({error})") from None
    header = list(dict.fromkeys(name for record in flat for name in record))
    return header, [[record.get(name) for name in header] for record in flat]


def _values(text: str) -> Iterator[Any]:
    """Yield one value after another, which covers JSON and JSON Lines alike."""
    decoder, end = json.JSONDecoder(), 0
    while first := _VISIBLE.search(text, end):
        value, end = decoder.raw_decode(text, first.start())
        yield value


def _records(whole: Any) -> list[Any]:
    if isinstance(whole, list):
        return whole
    if {"images", "annotations", "categories"} <= whole.keys():
        return _coco(whole)
    lists = [x for x in whole.values() if isinstance(x, list) and x and isinstance(x[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(column, dict) for column in whole.values()):  # as pandas writes by default
        rows: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, column in whole.items():
            for row, value in column.items():
                rows[row][name] = value
        return list(rows.values())
    if all("." in name for name in whole):
        return [{"path": path, "label": label} for path, label in whole.items()]
    return [whole]


def _coco(whole: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a record for each annotation, with its box if it has one."""
    files = {image["id"]: image["file_name"] for image in whole["images"]}
    names = {category["id"]: category["name"] for category in whole["categories"]}
    records = []
    for each in whole["annotations"]:
        record = {"path": files[each["image_id"]], "label": names[each["category_id"]]}
        if each.get("bbox"):
            x, y, width, height = map(float, each["bbox"])
            record |= {"x0": x, "y0": y, "x1": x + width, "y1": y + height}
        records.append(record)
    return records


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and name and len(value) < 2:
        yield from _leaves(value[0] if value else None, name)
    elif isinstance(value, list) and name:
        yield name, None  # several values are no path, and no one label
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _leaves(each, f"{name}.{key}" if name else str(key))
    else:
        yield name, value
