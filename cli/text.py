"""Names that came from users' files, made safe for a terminal, a spreadsheet or a shell."""

import os
import shlex

from .light import text

cell, count, visible = text.cell, text.count, text.visible


def command(*words: str | os.PathLike[str]) -> str:
    """Return a `keras-cooc` command line to paste into a shell. A path never reads as an option."""
    safe = (
        f"./{word}" if isinstance(word, os.PathLike) and str(word).startswith("-") else str(word)
        for word in words
    )
    return visible(shlex.join(["keras-cooc", *safe]))
