import pytest

from keras_cooc.system.storage import cache_folder, staged


def test_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "keras-cooc"


def test_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    target = tmp_path / "a.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), staged(target) as draft:
        draft.write_text("new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_folder_never_replaces_one_with_content(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mine").touch()
    with pytest.raises(OSError), staged(tmp_path / "model") as draft:
        draft.mkdir()
    assert (tmp_path / "model" / "mine").exists()


def test_a_folder_takes_an_empty_ones_place_where_a_rename_cannot(tmp_path, monkeypatch):
    def as_on_windows(draft, target):
        if target.exists():
            raise PermissionError(13, "Access is denied")
        draft.rename(target)

    monkeypatch.setattr(type(tmp_path), "replace", as_on_windows)
    (tmp_path / "model").mkdir()
    with staged(tmp_path / "model") as draft:
        (draft / "part").mkdir(parents=True)
    assert (tmp_path / "model/part").exists()
