"""A mock of the Hugging Face Hub on loopback, written from its clients' source. It has no Xet or viewer."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import yaml

WRITE_TOKEN = "mock-write-token"
READ_TOKEN = "mock-read-token"
REPO = r"(?P<repo>(datasets|spaces)/[^/]+/[^/]+)"
ROUTES = {
    "create": "POST /api/repos/create",
    "validate": "POST /api/validate-yaml",
    "preupload": f"POST /api/{REPO}/preupload/(?P<revision>.+)",
    "batch": rf"POST /{REPO}\.git/info/lfs/objects/batch",
    "upload": "PUT /storage/(?P<oid>.+)",
    "commit": f"POST /api/{REPO}/commit/main",
    "tag": f"POST /api/{REPO}/tag/(?P<revision>.+)",
    "refs": f"GET /api/{REPO}/refs",
    "info": f"GET /api/{REPO}(/revision/(?P<revision>.+))?",
    "tree": f"GET /api/{REPO}/tree/(?P<revision>[^/]+)/?(?P<directory>.*)",
    "paths": f"POST /api/{REPO}/paths-info/(?P<revision>.+)",
    "resolve": f"(GET|HEAD) /{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
}
WRITE_ROUTES = ("create", "preupload", "batch", "commit", "tag")
# The part of the Hub's closed list that tests use, independent of the product's copy.
LICENCES = {"apache-2.0", "cc-by-4.0", "cc-by-nc-sa-4.0", "cc-by-sa-4.0", "cc-by-nd-4.0", "cdla-permissive-1.0"}
LICENCES |= {"etalab-2.0", "eupl-1.2", "gpl-3.0", "isc", "mit", "other", "unknown"}


class HttpError(Exception):
    def __init__(self, status, message, code="", **headers):
        self.reply = status, {"error": message}, {"X-Error-Code": code, "X-Error-Message": message, **headers}


class GatewayError(HttpError):
    """The HTML page of a proxy in front of the Hub."""

    def __init__(self):
        self.reply = 502, b"<html><body><h1>502 Bad Gateway</h1></body></html>", {"Content-Type": "text/html"}


class RateLimitError(HttpError):
    def __init__(self, reset_seconds):
        headers = {"RateLimit": f'"api";r=0;t={reset_seconds}', "RateLimit-Policy": '"fixed window";"api";q=500;w=300'}
        super().__init__(429, "Too Many Requests", **headers)


@dataclass
class Repository:
    private: bool
    sdk: str | None = None
    commits: dict = field(default_factory=dict)  # id -> {path: bytes}, oldest first
    tags: dict = field(default_factory=dict)

    @property
    def head(self):
        return list(self.commits)[-1]

    def resolve_revision(self, revision):
        commit = self.head if revision in (None, "main") else self.tags.get(revision, revision)
        if commit not in self.commits:
            raise HttpError(404, f"Invalid rev id: {revision}", "RevisionNotFound")
        return commit

    def get_files(self, revision=None):
        return self.commits[self.resolve_revision(revision)]

    def add_commit(self, files):
        self.commits[hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()] = files
        return self.head


@dataclass
class Request:
    route: str
    body: bytes
    query: dict
    headers: dict


class Hub:
    """`before[route]` and `after[route]` hold functions that each run once, around the next request of that route.

    One that raises `HttpError` gives that reply, and one that raises `ConnectionError` gives none.
    """

    def __init__(self, url):
        self.url = url
        self.repos = {}
        self.storage = {}
        self.requests = []
        self.bytes_served = 0
        self.before = {route: [] for route in ROUTES}
        self.after = {route: [] for route in ROUTES}
        self.lock = threading.Lock()
        self.hashes = {}
        self.licences = set(LICENCES)
        self.max_commit_files = 100

    def get_request_bodies(self, *routes):
        return [request.body for request in self.requests if request.route in (routes or ROUTES)]

    def handle_request(self, method, target, headers, body):
        url = urlsplit(target)
        for route, pattern in ROUTES.items():
            if match := re.fullmatch(pattern, f"{method} {url.path}"):
                request = Request(route, body, parse_qs(url.query), headers)
                self.requests.append(request)
                self._run_next_hook(self.before[route])
                with self.lock:
                    parts = {name: part and unquote(part) for name, part in match.groupdict().items()}
                    self._authorize(request, parts.get("repo"))
                    reply = getattr(self, f"handle_{route}")(request, **parts)
                self._run_next_hook(self.after[route])
                return reply if isinstance(reply, tuple) else (200, reply, {})
        raise HttpError(404, f"the mock Hub has no {method} {url.path}")

    def _run_next_hook(self, hooks):
        with self.lock:
            hook = hooks.pop(0) if hooks else None
        if hook:
            hook()

    def _authorize(self, request, repo):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in ("", READ_TOKEN, WRITE_TOKEN):
            raise HttpError(401, "Invalid credentials in Authorization header")
        if repo and (repo not in self.repos or (self.repos[repo].private and not token)):
            raise HttpError(404 if token else 401, "Repository not found", "RepoNotFound")
        if request.route in WRITE_ROUTES and token != WRITE_TOKEN:
            raise HttpError(403 if token else 401, "You must use a write token")

    def handle_create(self, request):
        payload = json.loads(request.body)
        name = f"{payload['type']}s/{payload['organization']}/{payload['name']}"
        status = 409 if name in self.repos else 200
        if status == 200:
            self.repos[name] = Repository(payload.get("visibility") == "private", payload.get("sdk"))
            self.repos[name].add_commit({".gitattributes": b"*.parquet filter=lfs\n"})
        return status, {"url": f"{self.url}/{name}"}, {}

    def handle_validate(self, request):
        metadata = yaml.safe_load(json.loads(request.body)["content"].split("---\n")[1])
        licences = metadata.get("license", [])
        if not self.licences.issuperset([licences] if isinstance(licences, str) else licences):
            return 400, {"errors": [{"message": f'"license" must be one of {sorted(self.licences)}'}]}, {}
        if "other" in licences and not re.fullmatch(r"[a-z0-9.-]+", metadata.get("license_name", "")):
            return 400, {"errors": [{"message": '"license_name" is required'}]}, {}
        return {}

    def handle_preupload(self, request, repo, revision):
        payload = json.loads(request.body)
        files = self.repos[repo].get_files(revision)
        ignored = (payload.get("gitIgnore") or files.get(".gitignore", b"").decode()).split()
        return {
            "files": [
                {
                    "path": path,
                    "uploadMode": "lfs" if path.endswith(".parquet") else "regular",
                    "shouldIgnore": any(fnmatch(path, pattern) for pattern in ignored),
                    "oid": self._compute_oid(path, files[path]) if path in files else None,
                }
                for path in (file["path"] for file in payload["files"])
            ]
        }

    def handle_batch(self, request, repo):
        objects = json.loads(request.body)["objects"]
        for lfs_object in objects:
            if lfs_object["oid"] not in self.storage:
                lfs_object["actions"] = {"upload": {"href": f"{self.url}/storage/{lfs_object['oid']}"}}
        return {"objects": objects}

    def handle_upload(self, request, oid):
        if self._compute_oid(".parquet", request.body) != oid:
            raise HttpError(400, "The content does not match its hash")
        self.storage[oid] = request.body
        return {}

    def handle_commit(self, request, repo):
        repository = self.repos[repo]
        header, *lines = map(json.loads, request.body.splitlines())
        if header["value"].get("parentCommit", repository.head) != repository.head:
            raise HttpError(412, "A commit has happened since")
        if len(lines) > self.max_commit_files:
            raise HttpError(504, "Gateway Timeout")
        files = dict(repository.get_files())
        for key, value in ((line["key"], line["value"]) for line in lines):
            if key == "deletedFile":
                if files.pop(value["path"], None) is None:
                    raise HttpError(404, "A file with this name doesn't exist", "EntryNotFound")
            else:
                lfs = key == "lfsFile"
                files[value["path"]] = self.storage[value["oid"]] if lfs else base64.b64decode(value["content"])
        commit = repository.add_commit(files)
        return {"commitOid": commit, "commitUrl": f"{self.url}/{repo}/commit/{commit}"}

    def handle_tag(self, request, repo, revision):
        repository = self.repos[repo]
        tag = json.loads(request.body)["tag"]
        if tag in repository.tags:
            raise HttpError(409, "Tag reference exists already")
        repository.tags[tag] = repository.resolve_revision(revision)
        return {}

    def handle_refs(self, request, repo):
        def format_refs(kind, refs):
            return [{"name": name, "ref": f"refs/{kind}/{name}", "targetCommit": refs[name]} for name in refs]

        branches = {"main": self.repos[repo].head}
        tags = self.repos[repo].tags
        return {"branches": format_refs("heads", branches), "tags": format_refs("tags", tags), "converts": []}

    def handle_info(self, request, repo, revision):
        repository = self.repos[repo]
        return {
            "id": repo.partition("/")[2],
            "sha": repository.resolve_revision(revision),
            "private": repository.private,
        }

    def _list_entries(self, repo, revision):
        entries = {}
        for path, content in self.repos[repo].get_files(revision).items():
            for directory in map(str, PurePosixPath(path).parents[:-1]):
                entries[directory] = {"type": "directory", "path": directory, "oid": "0" * 40}
            entries[path] = {
                "type": "file",
                "path": path,
                "size": len(content),
                "oid": self._compute_oid(path, content),
            }
        return entries

    def handle_tree(self, request, repo, revision, directory):
        entries = self._list_entries(repo, revision)
        recursive = request.query.get("recursive", [""])[0].lower() == "true"
        if directory and directory not in entries:
            raise HttpError(404, "Entry not found", "EntryNotFound")
        depth = None if recursive else 1
        return [entries[path] for path in entries if PurePosixPath(directory) in PurePosixPath(path).parents[:depth]]

    def handle_paths(self, request, repo, revision):
        entries = self._list_entries(repo, revision)
        return [entries[path] for path in parse_qs(request.body.decode())["paths"] if path in entries]

    def handle_resolve(self, request, repo, revision, path):
        headers = {"X-Repo-Commit": self.repos[repo].resolve_revision(revision)}
        if (content := self.repos[repo].get_files(revision).get(path)) is None:
            raise HttpError(404, "Entry not found", "EntryNotFound", **headers)
        headers["ETag"] = f'"{self._compute_oid(path, content)}"'
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
            return 200, content, headers
        start = int(span[1])
        stop = min(int(span[2] or len(content)) + 1, len(content))
        return 206, content[start:stop], headers | {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}

    def _compute_oid(self, path, content):
        if not path.endswith(".parquet"):
            return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
        if content not in self.hashes:
            self.hashes[content] = hashlib.sha256(content).hexdigest()
        return self.hashes[content]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # a killed client, or a reply that is to be lost
            super().handle()

    def send_reply(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, content, headers = self.server.hub.handle_request(self.command, self.path, self.headers, body)
        except HttpError as error:
            status, content, headers = error.reply
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.hub.bytes_served += len(content)
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = send_reply

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub = Hub(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()


def make_hub_environment(hub, home):
    """The variables that point a new process's clients at the mock Hub, with caches of their own."""
    return {
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": WRITE_TOKEN,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The mock Hub, with this process's huggingface_hub and every child process pointed at it.

    `datasets` and `evaluate` read the endpoint at import, so give them a Hub id in a child process only.
    """
    from huggingface_hub import constants

    with serve_hub() as mock_hub:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, mock_hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", mock_hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf" / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        for name, value in make_hub_environment(mock_hub, tmp_path / "hf").items():
            monkeypatch.setenv(name, value)
        yield mock_hub
