import hashlib
import io
import logging
import tarfile
from dataclasses import replace

import pytest

from keras_cooc.data import cub_boxes, load
from keras_cooc.data.datasets import cub, download
from keras_cooc.errors import DataError
from tests.loopback import serve

SUBSET = {
    "classes.txt": "7 007.Auk\n9 009.Tern\n",
    "images.txt": "31 007.Auk/a.jpg\n40 009.Tern/b.jpg\n",
    "image_class_labels.txt": "40 9\n31 7\n",
    "train_test_split.txt": "31 1\r\n40 0\r\n\r\n",
    "bounding_boxes.txt": "31 1.0 2.0 10.0 20.0\n40 0 0 5 5\n",
    "images/007.Auk/a.jpg": "auk",
    "images/009.Tern/b.jpg": "tern" * 600_000,
}


@pytest.fixture
def unpacked(tree):
    root = tree(*(f"CUB_200_2011/{name}" for name in SUBSET)) / "CUB_200_2011"
    for name, text in SUBSET.items():
        (root / name).write_text(text)
    return root


@pytest.fixture
def server(unpacked, cache, monkeypatch):
    """Serve the subset on loopback, in place of the official archive."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=0) as archive:
        archive.add(unpacked, unpacked.name)

    monkeypatch.setattr(download, "_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    with serve(lambda _: (server.status, {}, server.content)) as server:
        server.status, server.content = 200, buffer.getvalue()
        url = f"{server.url}/CUB_200_2011.tgz?download=1"
        sha256 = hashlib.sha256(server.content).hexdigest()
        stand_in = replace(cub.ARCHIVE, url=url, size=len(server.content), sha256=sha256)
        monkeypatch.setattr(cub, "ARCHIVE", stand_in)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def go_offline(server):
    server.shutdown()
    server.server_close()


def test_the_real_index(shared):
    listing = load("cub", shared / "data/cub200-index")
    assert (len(listing.split("train")), len(listing.split("test"))) == (5994, 5794)
    assert len(listing.classes) == 200
    assert all(e.label == e.path.parent.name and e.box is None for e in listing.examples)


def test_a_subset_by_its_folder_or_its_parent(unpacked):
    listing = load("cub", unpacked)
    assert listing == load("cub", unpacked.parent) == load(unpacked) == load(unpacked.parent)
    assert [(e.label, e.split) for e in listing.examples] == [
        ("007.Auk", "train"),
        ("009.Tern", "test"),
    ]
    assert cub_boxes(unpacked)[listing.examples[0].path] == (1, 2, 11, 22)


def test_a_damaged_index_is_named(unpacked):
    (unpacked / "train_test_split.txt").write_text("31 1\n40 yes\n")
    with pytest.raises(DataError, match=r"train_test_split\.txt, line 2"):
        load("cub", unpacked)


def test_downloads_once_with_progress_and_keeps_only_the_photos(server, cache, caplog):
    killed_run = cache / "keras-cooc/datasets/cub/.partial-1"
    killed_run.mkdir(parents=True)
    with caplog.at_level(logging.DEBUG, "keras_cooc.system.progress"):
        listing = load("cub")
    assert listing.split("train")[0].path.read_text() == "auk"
    assert "Downloading cub (MB): 2 of 2" in caplog.text
    assert [path.name for path in killed_run.parent.iterdir() if path.is_dir()] == ["photos"]
    go_offline(server)
    assert load("cub") == listing


def test_a_wrong_checksum_is_refused_and_not_cached(server):
    whole = server.content
    server.content = whole.replace(b"terntern", b"gullgull", 1)
    with pytest.raises(DataError, match="wrong checksum"):
        load("cub")
    server.content = whole
    assert load("cub").split("test")[0].path.read_text().startswith("terntern")


def test_a_missing_archive_or_server_says_what_to_do(server):
    server.status = 404
    with pytest.raises(DataError, match=r"404.*--data-dir"):
        load("cub")
    go_offline(server)
    with pytest.raises(DataError, match=r"cannot be reached.*--data-dir"):
        load("cub")


@pytest.mark.parametrize("fault", ["stall", "cut"])
def test_a_download_goes_on_from_where_it_broke(server, fault):
    server.faults = [fault] * 3
    assert load("cub").split("test")[0].path.read_text() == SUBSET["images/009.Tern/b.jpg"]
    shares = [start / len(server.content) for _, start in server.requests]
    assert shares == pytest.approx([0, 0.5, 0.75, 0.875], abs=0.05)


def test_a_later_run_goes_on_too(server):
    server.faults = ["cut"]
    server.answer = lambda _: (503 if server.requests else 200, {}, server.content)
    with pytest.raises(DataError, match="503"):
        load("cub")
    server.answer = lambda _: (200, {}, server.content)
    assert load("cub").classes and server.requests[-1][1] > 0.45 * len(server.content)
