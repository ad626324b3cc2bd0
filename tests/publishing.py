"""Small configs to publish, and assertions on the mock Hub's content."""

import subprocess
import sys
from dataclasses import replace

from conversion import build
from hub_datasets.storage.store import open_store
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import make_series

REPO = "org/gtx"


def build_series_config(
    out, name="plant", seed=0, partial=False, attacks=(1_000, 2_500, 4_000, 5_500, 7_000), **record
):
    parsed = make_series(name, seed, attacks=attacks)
    parsed.config = replace(parsed.config, **{"licence": "mit", "redistributable": True} | record)
    parsed.partial = partial
    return build(parsed, out)


def get_repository(hub):
    return hub.repos[f"datasets/{REPO}"]


def read_published_manifests(revision=None):
    return open_store(REPO, revision).read_manifests()


def assert_every_commit_verifies(hub):
    for commit in list(get_repository(hub).commits)[1:]:
        assert not any(verify_configs(REPO, revision=commit).values())


def run_python(code, cwd):
    # Without this setting, datasets also asks the viewer's host, whatever the endpoint.
    code = f"import datasets; datasets.config.USE_PARQUET_EXPORT = False\n{code}"
    result = subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
