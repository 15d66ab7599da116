"""Downloads GRID's videos, as one archive of about 420 MB per speaker."""

import contextlib
import hashlib
import re
import shutil
import time
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import requests
from absl import logging
from tqdm import tqdm
from urllib3.exceptions import InvalidHeader, MaxRetryError
from urllib3.util import Retry

from dbm_jax import storage
from dbm_jax.corpora import grid
from dbm_jax.errors import InputError

BASE_URL = "https://zenodo.org/records/3625687/files"

_SPEAKERS_WITH_VIDEO = frozenset(range(1, 35)) - {21}
_MD5_BY_URL = {f"{BASE_URL}/s1.zip": "cbd6556668f061b5c3681bc722659b39"}
_MAX_BYTES = 2 * 2**30
_USER_AGENT = "dbm-jax (lip-reading toolkit)"  # Zenodo has blocked the default of requests.
_RETRY = Retry(total=6, backoff_factor=1, status_forcelist={429, *range(500, 600)})
"""The retry policy. It is reset whenever a request receives new bytes."""
_MAX_DELAY_SECONDS = 600
_TIMEOUT_SECONDS = 60


class _TransientFailure(NamedTuple):
    """The cause of a failed request, and the server's `Retry-After` delay in seconds."""

    cause: str
    retry_after: float = 0.0


def download(talkers: Sequence[int], out: str | Path, *, base_url: str = BASE_URL) -> list[Path]:
    """Downloads each speaker's clips to `out/sN/`, and returns those directories.

    A directory is created only after its archive has been verified, so a non-empty one is skipped.
    After an interruption, the same call resumes from the last byte received.

    Args:
        talkers: GRID's speaker numbers, from 1 to 34. Speaker 21 has no video.
        out: The output directory.
        base_url: The URL of the directory that contains `sN.zip`.

    Raises:
        InputError: A speaker has no video, a download fails, or `out` cannot be written.
    """
    if unknown := [number for number in talkers if number not in _SPEAKERS_WITH_VIDEO]:
        raise InputError(f"talkers must be in 1 to 34, without 21 (no video), got {unknown[0]}")
    directories = [storage.expand_path(out) / f"s{number}" for number in dict.fromkeys(talkers)]
    missing = [path for path in directories if not (path.is_dir() and any(path.iterdir()))]
    storage.check_outputs(path for path in missing if not path.is_dir(follow_symlinks=False))
    for directory in missing:
        with storage.report_write_errors(directory):
            _download_speaker(f"{base_url.rstrip('/')}/{directory.name}.zip", directory)
    return directories


def _download_speaker(url: str, directory: Path) -> None:
    directory.parent.mkdir(parents=True, exist_ok=True)
    # The prefix avoids `s1.zip.part`, which browsers use for their own partial downloads.
    archive = directory.with_name(f".dbm_jax-{directory.name}.zip.part")
    _download_with_retries(url, archive)
    try:
        if url in _MD5_BY_URL and _compute_md5(archive) != _MD5_BY_URL[url]:
            raise zipfile.BadZipFile("MD5 mismatch")
        _extract_clips(archive, directory)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        raise InputError(f"{url}: the download is corrupt ({error}); run this again") from error
    archive.unlink()


def _download_with_retries(url: str, archive: Path) -> None:
    """Completes `archive`, with exponential backoff after each transient failure."""
    retry, max_size = _RETRY, _get_size(archive)
    while failure := _try_download(url, archive):
        if _get_size(archive) > max_size:
            retry, max_size = _RETRY, _get_size(archive)
        try:
            retry = retry.increment()
        except MaxRetryError:
            raise InputError(f"{url}: {failure.cause}; run this again to resume") from None
        delay = max(failure.retry_after, retry.get_backoff_time())
        if delay > _MAX_DELAY_SECONDS:
            raise InputError(f"{url}: {failure.cause}; run this again in {delay / 60:.0f} minutes")
        logging.info("%s: %s; retrying in %.0f s", url, failure.cause, delay)
        time.sleep(delay)


def _try_download(url: str, archive: Path) -> _TransientFailure | None:
    """Makes one request. A transient failure is returned, and a permanent one is raised."""
    try:
        is_complete = _download_remaining_bytes(url, archive)
        return None if is_complete else _TransientFailure("the connection was dropped")
    except requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError:
        return _TransientFailure("the connection failed")
    except requests.RequestException as error:
        response = error.response
        if response is None or not _RETRY.is_retry("GET", response.status_code):
            raise InputError(f"{url}: {error}") from error
        cause = f"the server returned {response.status_code} {response.reason}"
        with contextlib.suppress(InvalidHeader):
            return _TransientFailure(cause, _RETRY.get_retry_after(response.raw) or 0.0)
        return _TransientFailure(cause)


def _download_remaining_bytes(url: str, archive: Path) -> bool:
    """Appends the response to a range request, and returns whether `archive` is complete."""
    size = _get_size(archive)
    headers = {"Range": f"bytes={size}-", "Accept-Encoding": "identity", "User-Agent": _USER_AGENT}
    with requests.get(
        url, params={"download": 1}, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
    ) as response:
        if size and response.status_code == requests.codes.range_not_satisfiable:
            return True
        response.raise_for_status()
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        content_length = response.headers.get("Content-Length", "0")
        start, total = map(int, match.groups() if match else (0, content_length))
        progress = tqdm(
            desc=PurePosixPath(url).name, initial=start, total=total, unit="B", unit_scale=True
        )
        with archive.open("ab") as file, progress:
            file.truncate(start)  # A server that ignores the range starts from the beginning.
            for chunk in response.iter_content(2**16):
                progress.update(file.write(chunk))
                if max(total, progress.n) > _MAX_BYTES:
                    raise InputError(
                        f"{url}: exceeds the {_MAX_BYTES >> 30} GB limit for an archive"
                    )
    return _get_size(archive) >= total


def _get_size(archive: Path) -> int:
    return archive.stat().st_size if archive.exists() else 0


def _compute_md5(archive: Path) -> str:
    with archive.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _extract_clips(archive: Path, directory: Path) -> None:
    """Extracts only the clips, each under its base name. Reading an entry verifies its CRC."""
    with (
        zipfile.ZipFile(archive) as zip_file,
        storage.create_directory_atomically(directory) as staging,
    ):
        entries = {PurePosixPath(entry.filename).name: entry for entry in zip_file.infolist()}
        clips = {name: entry for name, entry in entries.items() if grid.is_clip(Path(name))}
        if not 0 < sum(entry.file_size for entry in clips.values()) <= _MAX_BYTES:
            raise zipfile.BadZipFile("it does not contain one speaker's clips")
        for name, entry in clips.items():
            with zip_file.open(entry) as source, (staging / Path(name).name).open("wb") as target:
                shutil.copyfileobj(source, target)
