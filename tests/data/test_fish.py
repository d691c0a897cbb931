import pytest

from keras_cooc.data import load
from keras_cooc.errors import DataError

CONDITIONS = ["controlled", "insitu", "uncontrolled", "controlled", "sketches"]


@pytest.fixture
def fish(tree):
    rows = [
        (f"fish{n}", kind, f"fish{n}_{i}") for n in range(9) for i, kind in enumerate(CONDITIONS)
    ]
    root = tree(*(f"images/{kind}/cod/{row[2]}.png" for row in rows for kind in ("cropped", "raw")))
    (root / "final_all.lst").write_text("".join(f"1={'='.join(row)}\n" for row in rows))
    return root


def species(listing, split):
    return [example.label for example in listing.split(split)]


def conditions(examples):
    return {CONDITIONS[int(example.path.stem[-1])] for example in examples}


def test_our_protocols(fish):
    a, b, dev = (load(name, fish) for name in ("fish", "fish:1b:eval", "fish:dev"))
    assert "ours" in a.note
    assert conditions(a.split("enrol")) == {"controlled"}
    assert conditions(b.split("enrol")) == {"insitu"}
    assert "sketches" not in conditions(a.examples)
    assert a.split("test") == b.split("test")
    assert a.split("train") == dev.split("train")
    assert species(a, "enrol") == sorted(set(species(a, "test")))
    thirds = [*set(species(a, "train")), *species(a, "enrol"), *species(dev, "enrol")]
    assert len(thirds) == len(set(thirds)) == 9
    for listing in (a, b):
        assert len({e.path for e in listing.examples}) == len(listing.examples)
    assert all(e.path.exists() and "cropped" in e.path.parts for e in a.examples)
    assert load("fish", fish) == a != load("fish", fish, seed=1)


def test_the_data_sets_own_lists_win(fish):
    (fish / "train_list_1b.lst").write_text("fish0_0\nfish0_1\n")
    (fish / "dev_enrol_list_1b.lst").write_text("fish1_1\n")
    with pytest.raises(DataError, match=r"no dev_test_list_1b\.lst"):
        load("fish:1b:dev", fish)
    (fish / "dev_test_list_1b.lst").write_text("fish1_2\n")
    listing = load("fish:1b:dev", fish)
    assert [f"{e.split} {e.path.stem}" for e in listing.examples] == [
        "train fish0_0",
        "train fish0_1",
        "enrol fish1_1",
        "test fish1_2",
    ]
    assert "own lists" in listing.note
    assert "ours" not in listing.note


def test_the_real_index(shared):
    listing = load("fish", shared / "data/qut-fish-index")
    assert "A73EGS-P" in species(listing, "train")
    assert len(listing.split("enrol")) == 2
    assert listing.examples[0].path.match("images/cropped/A73EGS-P_1.png")
