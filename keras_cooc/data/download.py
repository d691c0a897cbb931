"""Downloading a data set's archive once, through TensorFlow Datasets."""

from dataclasses import dataclass
from pathlib import Path

from keras_cooc.data.cache import cached_photos
from keras_cooc.errors import DataError


@dataclass(frozen=True)
class Archive:
    """Where an archive is, and what it must be."""

    name: str
    url: str
    size: int
    sha256: str


def fetch(archive: Archive) -> Path:
    """Return the folder that the archive is unpacked in, downloading it the first time."""
    return cached_photos(
        archive.name, lambda draft: _download(archive, draft.with_name("download")).rename(draft)
    )


def _download(archive: Archive, folder: Path) -> Path:
    import tensorflow_datasets as tfds

    expected = tfds.download.checksums.UrlInfo(archive.size, archive.sha256, filename=None)
    manager = tfds.download.DownloadManager(download_dir=folder, url_infos={archive.url: expected})
    try:
        return Path(manager.download_and_extract(archive.url))
    except OSError as error:
        raise DataError(f"Cannot download {archive.url}: {error}") from error
