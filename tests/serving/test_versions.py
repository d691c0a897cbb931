import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf

import keras_cooc
from keras_cooc.errors import ModelError, SettingsError
from keras_cooc.serving import versions


def names(folder):
    return sorted(each.name for each in folder.iterdir())


@pytest.fixture
def export(monkeypatch, tiny_classifier):
    """Export with the slow part, writing the graph, replaced by `write`."""

    def touch(classifier, folder, top):
        folder.mkdir()
        (folder / "saved_model.pb").write_text(str(top))

    def export(path, top=5, write=touch):
        monkeypatch.setattr(versions, "_write", write)
        return keras_cooc.export(tiny_classifier, path, top).folder

    return export


def test_the_first_version_is_one_and_nothing_else_is_left(tiny_export):
    assert names(tiny_export.folder.parent) == ["1"]


def test_a_version_follows_the_highest(export, tmp_path):
    for name in ("2", "0009", "notes", "²"):
        (tmp_path / name).mkdir()
    assert [export(tmp_path).name, export(tmp_path).name] == ["10", "11"]


def test_two_exports_that_choose_one_number_both_keep_their_work(export, tmp_path, monkeypatch):
    both_chose, rename = threading.Barrier(2, timeout=30), Path.rename

    def rename_together(draft, version):
        if version.name == "1":
            both_chose.wait()
        return rename(draft, version)

    monkeypatch.setattr(Path, "rename", rename_together)
    with ThreadPoolExecutor(2) as pool:
        folders = list(pool.map(lambda top: export(tmp_path, top), [3, 4]))
    assert names(tmp_path) == ["1", "2"]
    assert [(folder / "saved_model.pb").read_text() for folder in folders] == ["3", "4"]


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        tf.errors.ResourceExhaustedError(None, None, "No space left on device"),
    ],
)
def test_a_full_disk_leaves_no_trace(export, tmp_path, error):
    def write(classifier, folder, top):
        folder.mkdir()
        assert not any(name.isdigit() for name in names(tmp_path))
        raise error

    with pytest.raises(ModelError, match="No space left"):
        export(tmp_path, write=write)
    assert names(tmp_path) == []


def test_impossible_requests_are_refused(export, tmp_path):
    version = export(tmp_path)
    with pytest.raises(ModelError, match="folder above"):
        export(version)
    with pytest.raises(ModelError, match="not a folder"):
        export(version / "saved_model.pb")
    with pytest.raises(SettingsError, match="top"):
        export(tmp_path, top=0)
