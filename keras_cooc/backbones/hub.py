"""Fetching a model's files from Hugging Face, with progress and with the real cause of a refusal.

The hub's own client times out, retries and resumes.
"""

import logging
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from keras_cooc.settings.backbones import REVISIONS
from keras_cooc.system.progress import progress

logger = logging.getLogger(__name__)

_MEGABYTE = 10**6
_ATTEMPTS = 5


def fetch(model: str, name: str, large: bool = False) -> Path:
    """Return one of a model's files, downloading it the first time.

    Raises:
        FileNotFoundError: if the model has no such file.
        ValueError: if there is no such model, or it is closed to this user.
        ConnectionError: if the hub cannot be reached.
    """
    revision = REVISIONS.get(model)
    try:
        # Asking the cache first spares a warm run the network, and an offline one its retries.
        file = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
        if isinstance(file, str):
            return Path(file)
        if large:
            return _with_progress(model, name, revision)
        return Path(huggingface_hub.hf_hub_download(model, name, revision=revision))
    except errors.GatedRepoError as error:
        raise ValueError(
            f"it is gated: accept its terms at huggingface.co/{model}, and set HF_TOKEN"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ValueError(
            "there is no such model: check the spelling, or set HF_TOKEN if it is private"
        ) from error
    except Exception as error:  # the client's errors differ from one version to the next
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(
            error, errors.LocalEntryNotFoundError
        ):
            raise FileNotFoundError(f"it has no {name}") from error
        if getattr(error, "errno", None) and not isinstance(error, ConnectionError):
            raise  # such as a full disk
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        raise ConnectionError(
            f"the hub answered {status}" if status else "the hub cannot be reached"
        ) from error


def _with_progress(model: str, name: str, revision: str | None) -> Path:
    """Watch the file grow, since only recent clients can report to anything but their own bar."""
    logger.info("Downloading the weights of %s", model)
    url = huggingface_hub.hf_hub_url(model, name, revision=revision)
    total = (huggingface_hub.get_hf_file_metadata(url).size or 0) // _MEGABYTE
    blobs = Path(
        huggingface_hub.constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "blobs"
    )
    stale = {(file, file.stat().st_size) for file in blobs.glob("*.incomplete")}
    done: Future[str] = Future()

    def download(attempts: int = _ATTEMPTS) -> None:
        try:
            done.set_result(huggingface_hub.hf_hub_download(model, name, revision=revision))
        except BaseException as error:
            # Clients before 2.0 give up when cut off, but keep what they have for the next call.
            if attempts > 1 and any(blobs.glob("*.incomplete")):
                download(attempts - 1)
            else:
                done.set_exception(error)

    threading.Thread(target=download, daemon=True).start()  # which Ctrl-C need not wait for
    with progress("Downloading the weights (MB)", total) as advance:
        shown = 0
        while not done.done():
            wait([done], timeout=0.5)
            with suppress(FileNotFoundError):  # the finished file is renamed
                sizes = {(file, file.stat().st_size) for file in blobs.glob("*.incomplete")} - stale
                arrived = max([shown, *(size // _MEGABYTE for _, size in sizes)])
                advance(arrived - shown)
                shown = arrived
        file = Path(done.result())
        advance(total - shown)
    return file
