"""Users' text made safe for a terminal or a spreadsheet, and counts in words."""

import re

# Control characters, line separators, overrides of the text's direction, and undecodable bytes.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: object) -> str:
    """Spell out the characters that a terminal would obey, or could not print."""
    return _UNSAFE.sub(lambda match: _spell(match[0]), str(text))


def cell(text: object) -> str:
    """Return `visible(text)`, behind an apostrophe if a spreadsheet would run it as a formula."""
    shown = visible(text)
    return f"'{shown}" if shown.lstrip().startswith(("=", "+", "-", "@")) else shown


def count(number: int, noun: str) -> str:
    """Return "1 photo" or "1,200 photos"."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def _spell(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # how Python holds a byte that it could not decode
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()
