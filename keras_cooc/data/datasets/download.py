"""Downloading a data set's archive once, through TensorFlow Datasets."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from keras_cooc.data.datasets.folders import cached_photos
from keras_cooc.errors import DataError
from keras_cooc.system.process import contained_imports
from keras_cooc.system.progress import progress

_PATIENCE_SECONDS = 10
_MEGABYTE = 10**6


@dataclass(frozen=True)
class Archive:
    """Where a gzipped tar file is, and what it must be."""

    name: str
    url: str
    size: int
    sha256: str


def fetch(archive: Archive) -> Path:
    """Return the folder that the archive is unpacked in, downloading it the first time."""
    return cached_photos(archive.name, lambda folder: _unpack(archive, folder))


def check_reachable(url: str) -> None:
    """Raise `ConnectionError` at once when offline, where TFDS would retry for three minutes."""
    import requests

    try:
        requests.get(url, stream=True, timeout=_PATIENCE_SECONDS).close()
    except requests.RequestException as error:
        raise ConnectionError("the server cannot be reached") from error


def _unpack(archive: Archive, folder: Path) -> None:
    try:
        check_reachable(archive.url)
        _download(archive, folder.with_name("download")).rename(folder)
    except Exception as error:  # TFDS's checksum and extraction errors have no public type.
        wrong_checksum = type(error).__name__ == "NonMatchingChecksumError"
        reason = "what came has the wrong checksum" if wrong_checksum else str(error).rstrip(".")
        raise DataError(
            f"Cannot download {archive.url}: {reason}. Try again, or unpack a copy yourself and "
            "give its folder as --data-dir."
        ) from error


def _download(archive: Archive, scratch: Path) -> Path:
    with contained_imports():
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core.download.checksums import UrlInfo

    expected = UrlInfo(tfds.core.utils.Size(archive.size), archive.sha256, filename=None)
    manager = tfds.download.DownloadManager(
        download_dir=scratch / "archive",
        extract_dir=scratch / "unpacked",
        url_infos={archive.url: expected},
        force_checksums_validation=True,
    )
    resource = tfds.download.Resource(
        url=archive.url, extract_method=tfds.download.ExtractMethod.TAR_GZ
    )
    # TFDS prints bars of its own and has no callback, so we silence it and watch the file grow.
    tfds.disable_progress_bar()
    pool = ThreadPoolExecutor(1)
    unpacked = pool.submit(manager.download_and_extract, resource)
    pool.shutdown(wait=False)
    unpacked.add_done_callback(lambda _: tfds.enable_progress_bar())
    with progress(f"Downloading {archive.name} (MB)", archive.size // _MEGABYTE) as advance:
        shown = 0
        while not unpacked.done():
            wait([unpacked], timeout=0.5)
            with contextlib.suppress(FileNotFoundError):  # TFDS renames the finished file.
                sizes = [path.stat().st_size for path in (scratch / "archive").rglob("*")]
                arrived = max([shown, *(size // _MEGABYTE for size in sizes)])
                advance(arrived - shown)
                shown = arrived
    return Path(unpacked.result())
