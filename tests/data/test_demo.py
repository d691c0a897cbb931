import itertools
from collections import Counter

from keras_cooc.data import load, survey


def test_the_demo_is_drawn_once_and_no_part_names_a_class():
    listing = load("demo")
    assert "synthetic" in listing.note
    heads, wings = map(set, zip(*(name.split("-") for name in listing.classes), strict=True))
    assert len(heads) * len(wings) == len(listing.classes) == 6
    sizes = Counter((e.label, e.split) for e in listing.examples)
    assert sizes.keys() == set(itertools.product(listing.classes, ["train", "test"]))
    drawn = listing.examples[0].path.stat().st_mtime_ns
    assert load("demo").examples[0].path.stat().st_mtime_ns == drawn


def test_the_demos_photos_are_readable_and_distinct():
    found = survey(load("demo"))
    assert (found.unreadable, found.notes) == ((), ())
