"""Downloading a data set's archive once, through stalls and cuts."""

import hashlib
import logging
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

from keras_cooc.data.datasets.folders import cached_photos
from keras_cooc.errors import DataError
from keras_cooc.system.progress import progress
from keras_cooc.system.storage import cache_folder

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 20.0
# The pauses after attempts in a row that bring nothing. Then it gives up.
_PAUSES = (1.0, 2.0, 4.0)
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
    # Outside the draft folder, so that a later run can go on with it.
    file = cache_folder() / "datasets" / archive.name / "archive.part"
    try:
        _download(archive, file)
    except ConnectionError as error:
        raise DataError(
            f"Cannot download {archive.url}: {error}. Try again, or unpack a copy yourself and "
            "give its folder as --data-dir."
        ) from error
    with tarfile.open(file) as packed:
        packed.extractall(folder, filter="data")
    file.unlink()


def _download(archive: Archive, file: Path) -> None:
    """Complete `file`, or raise `ConnectionError`. TFDS's downloader cannot time out or resume."""
    import requests

    file.touch()
    most, pauses = file.stat().st_size, iter(_PAUSES)
    while file.stat().st_size < archive.size:
        try:
            _append(archive, file)
            reason = "what came is too short"
        except requests.HTTPError as error:
            status = getattr(error.response, "status_code", 500)
            reason = f"the server answered {status}"
            if status < 500 and status not in (408, 429):
                raise ConnectionError(reason) from error
        except requests.RequestException:
            reason = "the server cannot be reached, or has stopped sending"
        if file.stat().st_size > most:
            most, pauses = file.stat().st_size, iter(_PAUSES)
        elif (pause := next(pauses, None)) is None:
            raise ConnectionError(reason)
        else:
            logger.info("Trying again, as %s.", reason)
            time.sleep(pause)

    with file.open("rb") as stream:
        checksum = hashlib.file_digest(stream, "sha256").hexdigest()
    if checksum != archive.sha256:
        file.unlink()
        raise ConnectionError("what came has the wrong checksum")


def _append(archive: Archive, file: Path) -> None:
    import requests

    headers = {"Range": f"bytes={file.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(
        archive.url, headers=headers, stream=True, timeout=_PATIENCE_SECONDS
    ) as reply:
        reply.raise_for_status()
        with (
            file.open("ab" if reply.status_code == 206 else "wb") as stream,
            progress(f"Downloading {archive.name} (MB)", archive.size // _MEGABYTE) as advance,
        ):
            shown = 0
            for chunk in reply.iter_content(2**16):
                stream.write(chunk)
                if (done := stream.tell() // _MEGABYTE) > shown:
                    advance(done - shown)
                    shown = done
                if stream.tell() > archive.size:
                    break
