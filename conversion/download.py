"""Download one file over HTTP, with retries, resumption and validation."""

import json
import re
import time
from contextlib import suppress
from http import HTTPStatus
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import requests
from tqdm import tqdm

from hub_datasets.catalog import Download
from hub_datasets.storage.manifest import compute_file_sha256

MAX_RETRIES = 3  # consecutive attempts that add no bytes to the partial file
_TIMEOUT_SECONDS = 30
CHUNK_BYTES = 1 << 16
_HTML_START = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype\s+html|!--|html|head|body|script|meta)", re.I
)


class DownloadError(OSError):
    """A download failed."""


class _RetryableError(DownloadError):
    """A failure that another attempt may not repeat."""


def is_valid_file(path: Path, sha256: str | None) -> bool:
    """Return whether `path` is readable and matches `sha256` or, if that is None, is not an HTML page."""
    try:
        if sha256:
            return compute_file_sha256(path) == sha256.lower()
        with path.open("rb") as file:
            return not _HTML_START.match(file.read(CHUNK_BYTES))
    except OSError:
        return False


def download_file(source: Download, destination: Path, partial_path: Path) -> None:
    """Download `source` into `partial_path`, validate it, and move it to `destination`.

    A failed or interrupted call leaves `partial_path` for the next call to resume. The caller locks both paths.
    """
    transfer = _Transfer(source, partial_path)
    max_size = transfer.size
    retry_count = 0
    while True:
        try:
            transfer.complete()
            break
        except _RetryableError:
            if transfer.size > max_size:
                max_size = transfer.size
                retry_count = 0
            if retry_count == MAX_RETRIES:
                raise
            time.sleep(2**retry_count)
            retry_count += 1
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial_path.replace(destination)
    transfer.discard()


class _Transfer:
    """A partial file, and beside it the URL and the validator (ETag or Last-Modified) of the response that began it."""

    def __init__(self, source: Download, path: Path) -> None:
        self.source = source
        self.path = path
        self.state_path = path.with_name(f"{path.name}.state")

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.state_path.unlink(missing_ok=True)

    def complete(self) -> None:
        """Request the missing bytes once, and validate the complete file."""
        offset, range_headers = self._build_range_request()
        headers = {"User-Agent": f"gtx-eval/{version('gtx-eval')}", **range_headers}
        try:
            with requests.get(self.source.url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
                is_resumed = self._receive(response, offset)
        except requests.exceptions.ChunkedEncodingError as error:
            raise _RetryableError("the transfer was interrupted") from error
        except requests.RequestException as error:
            raise _RetryableError(f"no connection ({type(error).__name__})") from error
        if self.source.sha256 and (actual := compute_file_sha256(self.path)) != self.source.sha256.lower():
            self.discard()
            error_type = _RetryableError if is_resumed else DownloadError
            raise error_type(f"expected SHA-256 {self.source.sha256}, got {actual}: the file is corrupt or has changed")

    def _build_range_request(self) -> tuple[int, dict[str, str]]:
        """Return the offset and headers that resume the file. Discard it if a change at the URL would go undetected."""
        with suppress(FileNotFoundError, ValueError):
            url, validator = json.loads(self.state_path.read_bytes())
            if self.size and url == self.source.url and (validator or self.source.sha256):
                headers = {"Range": f"bytes={self.size}-", "Accept-Encoding": "identity"}
                if validator:
                    headers["If-Range"] = validator
                return self.size, headers
        self.discard()
        return 0, {}

    def _receive(self, response: requests.Response, offset: int) -> bool:
        """Write the body of `response`, and return whether the first `offset` bytes were retained."""
        if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            if response.headers.get("Content-Range") == f"bytes */{offset}":
                return True  # the file was complete when the previous process ended
            self.discard()
            raise _RetryableError(f"the server rejected the byte range from {offset:,}")
        _check_status(response)
        chunks = response.iter_content(CHUNK_BYTES)
        first_chunk = next(chunks, b"")
        is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
        is_html = response.headers.get("Content-Type", "").lower().startswith("text/html")
        if is_html or (not is_resumed and _HTML_START.match(first_chunk)):
            raise DownloadError("the server sent an HTML page, such as a login or error page, instead of the file")

        total_size: int | None
        if is_resumed:
            total_size = self._parse_total_size(response, offset)
        else:
            total_size = _get_decoded_size(response)
            self.discard()
            self.state_path.write_text(json.dumps([self.source.url, _get_validator(response)]))
        progress_bar = tqdm(
            desc=self.source.name, total=total_size, initial=self.size, unit="B", unit_scale=True, disable=None
        )
        with self.path.open("ab") as file, progress_bar:
            for chunk in chain([first_chunk], chunks):
                file.write(chunk)
                progress_bar.update(len(chunk))
        if total_size is not None and self.size != total_size:
            raise _RetryableError(f"expected {total_size:,} bytes, got {self.size:,}")
        return is_resumed

    def _parse_total_size(self, response: requests.Response, offset: int) -> int:
        """Return the file size that a 206 response states. Discard the file unless the response continues it."""
        content_range = response.headers.get("Content-Range", "")
        match = re.fullmatch(rf"bytes {offset}-\d+/(\d+)", content_range)
        expected_validator = response.request.headers.get("If-Range")
        has_changed = expected_validator and _get_validator(response) not in (None, expected_validator)
        if not match or has_changed or _is_encoded(response):
            self.discard()
            raise _RetryableError(f"the response ({content_range!r}) does not continue the file at byte {offset:,}")
        return int(match[1])


def _check_status(response: requests.Response) -> None:
    status = response.status_code
    if status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        is_transient = status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        error_type = _RetryableError if is_transient else DownloadError
        raise error_type(f"the server answered {status}")


def _is_encoded(response: requests.Response) -> bool:
    return response.headers.get("Content-Encoding", "identity") != "identity"


def _get_decoded_size(response: requests.Response) -> int | None:
    content_length = response.headers.get("Content-Length", "")
    return int(content_length) if content_length.isdecimal() and not _is_encoded(response) else None


def _get_validator(response: requests.Response) -> str | None:
    """Return a value for If-Range, which accepts no weak ETag (RFC 9110, 13.1.5). It must describe unencoded bytes."""
    etag = response.headers.get("ETag", "")
    if etag.startswith("W/") or _is_encoded(response):
        return None
    return etag or response.headers.get("Last-Modified")
