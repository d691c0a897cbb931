from pathlib import Path

import pytest

from keras_cooc import cache


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sizes = {
        "features/resnet18-a/1.safetensors": 1000,
        "features/resnet18-a/.partial-x/2.safetensors": 500,
        "checkpoints/b/one.safetensors": 2000,
        "datasets/cub/photos/1.jpg": 4000,
    }
    for name, size in sizes.items():
        (file := tmp_path / "keras-cooc" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(bytes(size))
    return tmp_path / "keras-cooc"


def test_list_counts_every_kind_and_killed_runs_drafts(run, home):
    _, *rows, total = (line.split() for line in run("cache", "list").stdout.splitlines())
    assert [(row[0], row[-1]) for row in rows] == [
        ("1.5", "features/resnet18-a"),
        ("2.0", "checkpoints/b"),
        ("4.0", "datasets/cub"),
    ]
    assert total == ["7.5", "kB", "in", str(home)]


def test_clear_removes_the_kinds_named_or_all(run, home):
    assert run("cache", "clear", "features", "checkpoints").stdout == "Freed 3.5 kB.\n"
    assert [file.name for file in home.rglob("*.*")] == ["1.jpg"]
    run("cache", "clear")
    assert run("cache", "list").stdout == "The cache is empty.\n"


def test_clear_reaches_nothing_outside_the_cache(run, home, tmp_path):
    Path("mine/photos").mkdir(parents=True)
    (home / "datasets/linked").symlink_to(tmp_path / "mine")
    run("cache", "clear")
    with pytest.raises(ValueError, match="kinds must be"):
        cache.clear([".."])
    assert Path("mine/photos").exists()
    assert cache.entries() == []


def test_a_clearing_cut_short_leaves_no_half_data_set(refused, run, home, monkeypatch):
    def rmtree(folder):
        raise PermissionError(13, "Permission denied", str(folder))

    with monkeypatch.context() as patch:
        patch.setattr("shutil.rmtree", rmtree)
        assert "Permission denied" in refused("cache", "clear", "datasets")
    assert not (home / "datasets/cub").exists()
    assert run("cache", "clear", "datasets").stdout == "Freed 4.0 kB.\n"
