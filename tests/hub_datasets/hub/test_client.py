"""Retries and timeouts of every request in a push or pull."""

import threading

import pytest
from huggingface_hub import close_session, get_session

import hub_datasets
from hub_datasets.hub import client, pull, push
from tests.loopback_hub import GatewayError, HttpError, RateLimitError
from tests.publishing import REPO, read_published_manifests

PUSH_ROUTES = ["refs", "validate", "create", "info", "tree", "preupload", "batch", "upload", "commit", "tag"]


def make_failure(error):
    def raise_error():
        raise error

    return raise_error


@pytest.mark.parametrize(
    "error", [GatewayError(), HttpError(503, "Unavailable"), RateLimitError(40), ConnectionError()]
)
def test_push_survives_a_failure_on_every_route(hub, data, error):
    for route in PUSH_ROUTES:
        hub.before[route].append(make_failure(error))
    hub.before["refs"] += [lambda: None, lambda: None, make_failure(error)]  # the read after the failed commit
    push(REPO, "v1", data)
    assert not any(hub.before.values())
    assert list(read_published_manifests("v1")) == ["plant", "pump"]


def test_push_retries_an_html_error_of_the_validation_inside_a_commit(hub, data):
    hub.before["validate"] += [lambda: None, lambda: None, make_failure(GatewayError())]
    push(REPO, "v1", data)
    assert not hub.before["validate"] and read_published_manifests("v1")


@pytest.mark.parametrize("route", ["refs", "commit", "tag"])
def test_push_waits_for_the_rate_limit_reset(hub, data, sleep_durations, route):
    hub.before[route].append(make_failure(RateLimitError(240)))
    push(REPO, "v1", data)
    assert sleep_durations == [241]


def test_push_raises_if_retry_after_exceeds_the_rate_limit_window(hub, data, sleep_durations):
    hub.before["commit"].append(make_failure(HttpError(429, "Too many commits", **{"Retry-After": 3600})))
    with pytest.raises(OSError, match="again in 3,600 s"):
        push(REPO, "v1", data)
    assert not sleep_durations


@pytest.mark.parametrize("error", [GatewayError(), HttpError(503, "Unavailable"), RateLimitError(40)])
@pytest.mark.parametrize("command", ["pull", "load"])
def test_reading_survives_transient_failures(hub, data, tmp_path, error, command):
    push(REPO, "v1", data)
    hub.before["info"].append(make_failure(error))
    hub.before["resolve"] += [make_failure(error)] * 2
    if command == "pull":
        assert list(pull(REPO, out=tmp_path / "copy").configs) == ["plant", "pump"]
    else:
        assert sum(map(len, hub_datasets.load("plant", REPO).values())) == 9_000
    assert not any(hub.before.values())


def test_push_retries_a_request_that_times_out(hub, data, monkeypatch):
    has_finished = threading.Event()
    monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 1.0)

    def withhold_response():
        has_finished.wait(60)
        raise HttpError(400, "The client did not time out")

    hub.before["refs"].append(withhold_response)
    push(REPO, "v1", data)
    has_finished.set()
    assert read_published_manifests("v1")


def test_every_request_has_a_timeout(hub, data, tmp_path, monkeypatch):
    session_class = type(get_session())
    send = session_class.send
    requests = []

    def record_request(session, request, **options):
        requests.append(request)
        return send(session, request, **options)

    monkeypatch.setattr(session_class, "send", record_request)
    push(REPO, "v1", data)
    pull(REPO, out=tmp_path / "copy")
    assert len(requests) == len(hub.requests)
    assert all(all(request.extensions["timeout"].values()) for request in requests)


def test_guard_requests_limits_timeout_that_would_overflow(hub):
    with client.guard_requests("cannot read"):
        response = get_session().get(f"{hub.url}/api/whoami-v2", timeout=1.5e9)
    assert max(response.request.extensions["timeout"].values()) * 1000 < 2**31


def test_guard_requests_covers_a_replaced_session_and_restores_it(hub):
    with client.guard_requests("cannot read"):
        close_session()
        assert get_session().get(hub.url).request.extensions["timeout"]["read"] == client._TIMEOUT_SECONDS
    assert get_session().get(hub.url).request.extensions["timeout"]["read"] is None
