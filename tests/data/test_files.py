import pytest

from keras_cooc.data import find_photos
from keras_cooc.errors import DataError


def test_finds_photos_at_any_depth_in_order_and_passes_over_the_rest(tree):
    photos = ["a/deep/er/1.HEIC", "a/z.png", "b, c/鳥.jpeg"]
    clutter = ["a/._z.png", ".git/x.png", "__MACOSX/a.jpg", "a/@eaDir/t.jpg", "a/notes.txt"]
    root = tree(*reversed(photos), *clutter)
    assert list(find_photos([root])) == [root / name for name in photos]


def test_follows_links_but_not_loops(tree):
    root = tree("mine/a/1.jpg", "elsewhere/2.jpg")
    (root / "mine/b").symlink_to(root / "elsewhere")
    (root / "mine/a/loop").symlink_to(root / "mine")
    (root / "mine/a/up").symlink_to(root)
    (root / "mine/broken.jpg").symlink_to(root / "gone.jpg")
    found = [path.relative_to(root / "mine").as_posix() for path in find_photos(root / "mine")]
    assert found == ["a/1.jpg", "b/2.jpg", "broken.jpg"]


def test_a_file_that_is_named_is_taken_whatever_its_suffix(tree):
    path = tree("download") / "download"
    assert list(find_photos(str(path))) == [path]


def test_bad_paths_are_refused_before_any_photo(tree):
    root = tree("1.jpg", "empty/notes.txt")
    with pytest.raises(DataError, match="gone does not exist"):
        find_photos([root / "1.jpg", root / "gone"])
    with pytest.raises(DataError, match=r"no photos in .*empty"):
        find_photos([root / "empty"])
