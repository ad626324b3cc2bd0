"""Timeouts, retries and one-line errors for calls to `huggingface_hub`."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy import httpx2
lazy from huggingface_hub import get_session, hf_raise_for_status
lazy from huggingface_hub.utils import _http, parse_ratelimit_headers

from hub_datasets.errors import HubError

_TIMEOUT_SECONDS = 90.0  # without network activity; the Hub allows itself 60 s for a commit
_MAX_TIMEOUT_SECONDS = 86_400.0  # HF_HUB_ETAG_TIMEOUT may be anything, and `poll` overflows above 2**31 ms
_RETRY_DELAYS = (0.5, 2.0, 8.0)  # seconds
_RETRY_STATUSES = (408, 429, 500, 502, 503, 504)
_RATE_LIMIT_WINDOW_SECONDS = 300
_HTTP_ADVICE = {
    401: "; check the name, and that `hf auth login` or HF_TOKEN gives a token that can see it",
    403: "; the token lacks this right: give one that has it to `hf auth login` or in HF_TOKEN",
}
logger = logging.getLogger(__name__)


class HubRequestError(HubError):
    """A failed request. `response` is None if there was no HTTP response."""

    def __init__(self, message: str, response: httpx2.Response | None = None, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.response = response
        self.is_transient = is_transient


class RetryPolicy:
    """The remaining retries of one operation."""

    def __init__(self) -> None:
        self._delays = iter(_RETRY_DELAYS)

    def wait_or_raise(self, error: HubRequestError) -> None:
        """Sleep until the next attempt is due, or raise if no retry remains."""
        delay = next(self._delays, None)
        if delay is None:
            raise HubRequestError(f"{error}; run the same command again to finish", error.response) from error
        requested_delay = _get_requested_delay(error.response)
        if requested_delay > _RATE_LIMIT_WINDOW_SECONDS:
            raise HubRequestError(
                f"{error}; run the same command again in {requested_delay:,} s", error.response
            ) from error
        if requested_delay:
            delay = requested_delay + 1  # the header is rounded to seconds
            logger.warning("%s. Retrying in %d s.", error, delay)
        time.sleep(delay)


def call_hub[T](failure_message: str, request: Callable[[], T]) -> T:
    """Return the result of an idempotent `request`, retrying transient failures."""
    retry_policy = RetryPolicy()
    while True:
        try:
            with guard_requests(failure_message):
                return request()
        except HubRequestError as error:
            if not error.is_transient:
                raise
            retry_policy.wait_or_raise(error)


@contextmanager
def guard_requests(failure_message: str) -> Iterator[None]:
    """Set a timeout on every request in the block, and convert a failure to a one-line `HubRequestError`."""
    try:
        with _SESSION_HOOKS:
            yield
    except Exception as error:  # the client raises its own errors, and those of its HTTP library
        raise _convert_error(failure_message, error) from error


def _convert_error(failure_message: str, error: BaseException) -> HubRequestError:
    """Return the one-line form of an error from `huggingface_hub`, and classify it as transient or not."""
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    # The client wraps the HTTP errors of uploads and downloads.
    http_error = next((cause for cause in chain if isinstance(cause, httpx2.HTTPError)), error)
    response = getattr(http_error, "response", None)
    text = getattr(http_error, "server_message", None) or str(http_error)
    if response is not None and "html" in response.headers.get("content-type", ""):
        text = response.reason_phrase
    reason = " ".join(text.split()).rstrip(".") or type(http_error).__name__
    if response is not None:
        status = response.status_code
        reason = f"{reason} (HTTP {status}){_HTTP_ADVICE.get(status, '')}"
        return HubRequestError(f"{failure_message}: {reason}", response, is_transient=status in _RETRY_STATUSES)
    is_offline = any(isinstance(cause.__context__, socket.gaierror) for cause in chain)
    is_transient = isinstance(http_error, httpx2.TransportError) and not is_offline
    return HubRequestError(f"{failure_message}: {reason}", is_transient=is_transient)


def _get_requested_delay(response: httpx2.Response | None) -> int:
    """Return the seconds to wait according to the RateLimit or Retry-After header, or 0."""
    if response is None:
        return 0
    rate_limit = parse_ratelimit_headers(response.headers)
    if response.status_code == 429 and rate_limit and not rate_limit.remaining:
        return rate_limit.reset_in_seconds
    retry_after = response.headers.get("Retry-After", "")
    return int(retry_after) if retry_after.isdecimal() else 0


def _set_default_timeout(request: httpx2.Request) -> None:
    timeouts = request.extensions.get("timeout", {})
    phases = ("connect", "read", "write", "pool")
    request.extensions["timeout"] = {
        phase: min(timeouts.get(phase) or _TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS) for phase in phases
    }


def _raise_for_validation_outage(response: httpx2.Response) -> None:
    """Raise before the client parses a gateway's HTML page as the JSON of a card validation."""
    if response.status_code in _RETRY_STATUSES and response.url.path.endswith("/validate-yaml"):
        response.read()
        hf_raise_for_status(response)


def _wrap_session_factory(configure_session: Callable[[httpx2.Client], httpx2.Client]) -> Callable[[], None]:
    """Apply `configure_session` to each new session of `huggingface_hub`, and return a function that undoes this.

    This is the package's only use of that library's private API. Its public `set_client_factory` has no getter, so a
    caller's own factory could not be restored, and it closes the session that the caller may be using.
    """
    original_factory = _http._GLOBAL_CLIENT_FACTORY

    def restore_factory() -> None:
        _http._GLOBAL_CLIENT_FACTORY = original_factory

    _http._GLOBAL_CLIENT_FACTORY = lambda: configure_session(original_factory())
    return restore_factory


class _SessionHooks:
    """Installs the event hooks on the shared HTTP session of `huggingface_hub` while any thread is in the block.

    Few of that library's calls have a timeout parameter. It replaces the session after a connection error, in the
    middle of a call, so the session factory is wrapped too.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._sessions: list[httpx2.Client] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._entry_count == 0:
                self._install_hooks(get_session())
                self._restore_factory = _wrap_session_factory(self._install_hooks)
            self._entry_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._restore_factory()
                while self._sessions:
                    hooks = self._sessions.pop().event_hooks
                    hooks["request"].remove(_set_default_timeout)
                    hooks["response"].remove(_raise_for_validation_outage)

    def _install_hooks(self, session: httpx2.Client) -> httpx2.Client:
        session.event_hooks["request"].append(_set_default_timeout)
        session.event_hooks["response"].append(_raise_for_validation_outage)
        self._sessions.append(session)
        return session


_SESSION_HOOKS = _SessionHooks()
