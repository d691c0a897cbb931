"""Short sentences about many things, which keep their full lists."""

from collections.abc import Iterable, Mapping, Sequence


class Note(str):
    """What the user is shown. `full` is the same with nothing left off."""

    full: str

    @classmethod
    def of(cls, heading: str, things: Sequence[object], most: int = 3) -> "Note":
        """Name the first few things after a heading."""
        note = cls(f"{heading}: {name_some(things, most)}.")
        lines = (f"\n  {thing}" for thing in things)
        note.full = "".join([f"{heading}:", *lines]) if len(things) > most else str(note)
        return note

    @classmethod
    def joined(cls, notes: Iterable[str]) -> "Note":
        """Return several notes as one."""
        notes = list(filter(None, notes))
        note = cls(" ".join(notes))
        note.full = "\n".join(map(in_full, notes)) if any(map(is_cut, notes)) else str(note)
        return note


def findings(lists: Mapping[str, Sequence[object]], most: int = 3) -> Note:
    """Return one note on those of the lists that hold anything, each under its heading."""
    return Note.joined(
        Note.of(heading, things, most) for heading, things in lists.items() if things
    )


def in_full(note: str) -> str:
    """Return a note, or any other sentence, with nothing left off."""
    return getattr(note, "full", note)


def is_cut(note: str) -> bool:
    """Whether something is left off."""
    return in_full(note) != note


def name_some(things: Sequence[object], most: int = 3) -> str:
    """Name the first few things for a message, and count the rest."""
    named = "; ".join(map(str, things[:most]))
    return named if len(things) <= most else f"{named}; and {len(things) - most:,} more"
