from collections import Counter

from keras_cooc.data import load, read_photo


def test_the_real_index_is_halved_by_photo(shared):
    listing = load("food100", shared / "data/uec-food100-index")
    train, test = ({e.path.name for e in listing.split(name)} for name in ("train", "test"))
    assert (len(listing.examples), len(train | test)) == (14_611, 12_740)
    assert not train & test
    sizes = Counter(e.label for e in listing.examples)
    tested = Counter(e.label for e in listing.split("test"))
    assert len(sizes) == 100
    assert all(abs(tested[label] / size - 0.5) < 0.02 for label, size in sizes.items())
    assert "ours" in listing.note
    assert listing.examples != load("food100", shared / "data/uec-food100-index", seed=1).examples


def test_a_subset_is_cropped_to_its_boxes(tree, scene):
    root = tree("2/5.jpg")
    scene(0).save(root / "2/5.jpg")
    (root / "category.txt").write_text("id\tname\n1\trice\n2\teels on rice\n")
    (root / "2/bb_info.txt").write_text("img x1 y1 x2 y2\n5 10 20 110 70\n")
    [dish] = load("food100", root).examples
    assert dish.label == "eels on rice"
    assert (read_photo(dish.path, box=dish.box) == read_photo(dish.path)[20:70, 10:110]).all()
