"""Downloads, against a loopback server."""

import gzip
import hashlib
import os
import random
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from benchmarks.replicas import write_replica
from conversion import convert
from conversion.download import CHUNK_BYTES, MAX_RETRIES
from conversion.fetch import fetch_sources
from hub_datasets.catalog import CONFIGS, Download
from hub_datasets.errors import InvalidInputError

BODY = random.Random(0).randbytes(8 * CHUNK_BYTES)
CHANGED_BODY = BODY[::-1]
HALF = len(BODY) // 2
LOGIN_PAGE = b"\n<!DOCTYPE html><title>Please log in</title>"
LAST_MODIFIED = "Wed, 21 Oct 2015 07:28:00 GMT"
with_and_without_checksum = pytest.mark.parametrize("has_checksum", [True, False], ids=["checksum", "no_checksum"])


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each request takes the next of `server.overrides` over `server.defaults`."""

    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        options = server.defaults | (server.overrides.pop(0) if server.overrides else {})
        if self.path == "/redirect.csv":
            return self.respond(302, {"Location": "/a.csv"}, b"")
        if status := options.get("status", None if self.path in server.files else 404):
            return self.respond(status, {}, b"")
        body = options.get("body", server.files[self.path])
        headers = dict(options.get("headers", {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}))
        is_unchanged = self.headers["If-Range"] in (None, *headers.values()) or options.get("ignore_if_range")
        status = 200
        if self.headers["Range"] and is_unchanged and not options.get("ignore_range"):
            start = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"])[1]) + options.get("range_shift", 0)
            if start >= len(body):
                return self.respond(416, {"Content-Range": f"bytes */{len(body)}"}, b"")
            end = min(len(body), start + options.get("max_range", len(body)))
            status = 206
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
            body = body[start:end]
        if options.get("gzip") and "gzip" in self.headers["Accept-Encoding"]:
            headers["Content-Encoding"] = "gzip"
            body = gzip.compress(body)
        self.respond(status, headers, body, options.get("byte_limit"))

    def respond(self, status, headers, body, byte_limit=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:byte_limit])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("GTX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("conversion.download.time", SimpleNamespace(sleep=lambda seconds: None))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {"/a.csv": BODY}
        server.requests = []
        server.defaults = {}
        server.overrides = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cached_path(tmp_path):
    return tmp_path / "cache/downloads/hai/in/a.csv"


def make_config(server, has_checksum=True, path="a.csv"):
    checksum = hashlib.sha256(BODY).hexdigest() if has_checksum else None
    return replace(CONFIGS["hai"], sources=(Download(f"{server.url}/{path}", "in/a.csv", checksum),))


def fetch_bytes(server, has_checksum=True, path="a.csv"):
    return (fetch_sources(make_config(server, has_checksum, path)) / "in/a.csv").read_bytes()


def get_ranges(server):
    return [headers["Range"] for headers in server.requests]


def leave_partial_download(server, has_checksum=True, **options):
    server.overrides = [{"byte_limit": HALF} | options, {"status": 403}]
    with pytest.raises(OSError, match="answered 403"):
        fetch_bytes(server, has_checksum)
    server.requests.clear()


@with_and_without_checksum
def test_fetch_downloads_once_with_user_agent_and_licence(server, caplog, has_checksum):
    for _ in range(2):
        assert fetch_bytes(server, has_checksum) == BODY
    assert [headers["User-Agent"] for headers in server.requests] == [f"gtx-eval/{version('gtx-eval')}"]
    assert "cc-by-sa-4.0" in caplog.text


def test_fetch_downloads_once_for_concurrent_callers(server):
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(fetch_bytes, [server] * 3)) == [BODY] * 3
    assert len(server.requests) == 1


@pytest.mark.skipif(os.name == "nt", reason="POSIX file modes")
def test_fetch_sets_file_mode_from_umask(server, cached_path):
    original_umask = os.umask(0o022)
    try:
        fetch_bytes(server)
    finally:
        os.umask(original_umask)
    assert cached_path.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(("content", "has_checksum"), [(b"Please log in", True), (LOGIN_PAGE, False)])
def test_fetch_replaces_invalid_cached_file(server, cached_path, content, has_checksum):
    cached_path.parent.mkdir(parents=True)
    cached_path.write_bytes(content)
    assert fetch_bytes(server, has_checksum) == BODY


@with_and_without_checksum
def test_fetch_resumes_while_attempts_add_bytes(server, has_checksum):
    server.defaults = {"byte_limit": CHUNK_BYTES}
    assert fetch_bytes(server, has_checksum) == BODY
    assert get_ranges(server) == [None, *(f"bytes={index * CHUNK_BYTES}-" for index in range(1, 8))]
    assert server.requests[-1]["If-Range"] == f'"{hashlib.sha256(BODY).hexdigest()}"'


def test_fetch_resumes_in_new_process_through_redirect(server, cached_path):
    server.overrides = [{}, {"byte_limit": HALF}, {}, {"status": 403}]
    with pytest.raises(OSError, match="answered 403"):
        fetch_bytes(server, path="redirect.csv")
    assert not cached_path.exists()
    config = make_config(server, path="redirect.csv")
    imports = "from conversion.fetch import fetch_sources; from hub_datasets.catalog import Config, Download"
    code = f"{imports}; fetch_sources({config!r})"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert cached_path.read_bytes() == BODY
    assert get_ranges(server)[4:] == [f"bytes={HALF}-"] * 2


@pytest.mark.parametrize(
    ("headers", "has_checksum", "expected_range", "expected_validator"),
    [
        ({"Last-Modified": LAST_MODIFIED}, False, f"bytes={HALF}-", LAST_MODIFIED),
        ({"ETag": 'W/"1"'}, False, None, None),
        ({}, False, None, None),
        ({}, True, f"bytes={HALF}-", None),
    ],
)
def test_fetch_resumes_only_if_change_is_detectable(server, headers, has_checksum, expected_range, expected_validator):
    server.defaults = {"headers": headers}
    leave_partial_download(server, has_checksum)
    assert fetch_bytes(server, has_checksum) == BODY
    assert [(request["Range"], request["If-Range"]) for request in server.requests] == [
        (expected_range, expected_validator)
    ]


@with_and_without_checksum
@pytest.mark.parametrize(
    "options", [{"ignore_range": True}, {"range_shift": -5}, {"range_shift": HALF}, {"max_range": CHUNK_BYTES}], ids=str
)
def test_fetch_completes_when_server_deviates_from_range(server, options, has_checksum):
    leave_partial_download(server, has_checksum)
    server.defaults = options
    assert fetch_bytes(server, has_checksum) == BODY


@pytest.mark.parametrize(
    ("options", "has_checksum"), [({}, False), ({"ignore_if_range": True}, False), ({"headers": {}}, True)], ids=str
)
def test_fetch_restarts_when_remote_file_changed(server, options, has_checksum):
    server.defaults = options
    leave_partial_download(server, has_checksum, body=CHANGED_BODY)
    assert fetch_bytes(server, has_checksum) == BODY


def test_fetch_accepts_complete_partial_file(server, tmp_path):
    leave_partial_download(server)
    (tmp_path / "cache/downloads/.partial/hai/in/a.csv").write_bytes(BODY)
    assert fetch_bytes(server) == BODY
    assert get_ranges(server) == [f"bytes={len(BODY)}-"]


def test_fetch_resumes_compressed_transfer_at_decoded_offset(server):
    server.defaults = {"gzip": True}
    leave_partial_download(server)
    assert fetch_bytes(server) == BODY
    (request,) = server.requests
    assert request["Range"]
    assert request["Accept-Encoding"] == "identity"


@with_and_without_checksum
@pytest.mark.parametrize(
    "page", [{"body": LOGIN_PAGE}, {"body": b"Please log in", "headers": {"Content-Type": "text/html; charset=utf-8"}}]
)
def test_fetch_rejects_html_and_keeps_partial_file(server, cached_path, page, has_checksum):
    leave_partial_download(server, has_checksum)
    server.overrides = [page]
    with pytest.raises(OSError, match="sent an HTML page"):
        fetch_bytes(server, has_checksum)
    assert not cached_path.exists()
    assert fetch_bytes(server, has_checksum) == BODY
    assert get_ranges(server) == [f"bytes={HALF}-"] * 2


@pytest.mark.parametrize(
    ("options", "message", "request_count"),
    [
        ({"status": 503}, "answered 503", MAX_RETRIES + 1),
        ({"status": 429}, "answered 429", MAX_RETRIES + 1),
        ({"status": 404}, "answered 404", 1),
        ({"byte_limit": HALF, "ignore_range": True}, "interrupted", MAX_RETRIES + 1),
        ({"body": CHANGED_BODY}, "expected SHA-256 [0-9a-f]{64}, got [0-9a-f]{64}", 1),
    ],
    ids=["503", "429", "404", "interrupted", "checksum"],
)
def test_fetch_fails_without_caching_on_persistent_error(server, cached_path, options, message, request_count):
    server.defaults = options
    with pytest.raises(OSError, match=message):
        fetch_bytes(server)
    assert len(server.requests) == request_count
    assert not cached_path.exists()


def test_fetch_error_for_hai_names_kaggle_before_github(server):
    with pytest.raises(OSError, match=r"(?s)answered 404.*LFS.*gtx convert hai --source PATH") as error:
        fetch_bytes(server, path="missing.csv")
    assert re.findall(r"https://([\w.]+)", str(error.value)) == ["www.kaggle.com", "github.com"]


def test_fetch_reports_refused_connection(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(OSError, match=r"(?s)no connection.*--source"):
        fetch_bytes(server)


@pytest.mark.parametrize(("name", "file"), [("swat", "SWaT_Dataset_Attack_v0.xlsx"), ("wadi", "WADI_14days.csv")])
def test_cli_convert_explains_access_to_restricted_data(gtx, tmp_path, name, file):
    result = gtx("convert", name, cwd=tmp_path)
    assert result.returncode == 1
    assert all(part in result.stderr for part in ("itrust/request-for-datasets", file, f"convert {name} --source"))


def test_convert_downloads_without_source(server, tmp_path, monkeypatch):
    server.files = {f"/{path.name}": path.read_bytes() for path in write_replica("hai", tmp_path, margin=2).iterdir()}
    sources = tuple(Download(f"{server.url}/{source.name}", source.name) for source in CONFIGS["hai"].sources)
    monkeypatch.setitem(CONFIGS, "hai", replace(CONFIGS["hai"], sources=sources))
    (manifest,) = convert("hai", out=tmp_path / "gtx")
    assert len(manifest.sources) == len(server.requests) == 10


def test_convert_points_to_kaggle_for_hai_lfs_pointer(tmp_path):
    (tmp_path / "test1.csv").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InvalidInputError, match=r"Git LFS pointer.*kaggle\.com"):
        convert("hai", tmp_path / "test1.csv", tmp_path / "gtx")


def test_catalog_downloads_have_checksums_and_pinned_urls():
    for source in {source for config in CONFIGS.values() for source in config.sources}:
        assert re.fullmatch("[0-9a-f]{64}", source.sha256)
        assert "github" not in source.url or re.search("/[0-9a-f]{40}/", source.url)


@pytest.mark.parametrize(
    ("name", "directory", "file"),
    [
        ("benzene", "graph_attribution/benzene", "y_true.npz"),
        ("xquad", "xquad", "xquad.en.json"),
    ],
)
def test_catalog_checksum_matches_real_file(raw_dir, name, directory, file):
    checksums = {source.name: source.sha256 for source in CONFIGS[name].sources}
    assert checksums[file] == hashlib.sha256((raw_dir / directory / file).read_bytes()).hexdigest()
