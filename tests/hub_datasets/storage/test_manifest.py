import json
from dataclasses import fields, replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hub_datasets import CONFIGS, Manifest
from hub_datasets.errors import FormatVersionError
from hub_datasets.storage.manifest import FORMAT_VERSION

FORMAT_1_ROOT = Path(__file__).parents[2] / "fixtures/format_1"


@given(config=st.sampled_from(list(CONFIGS.values())), texts=st.lists(st.text()).map(tuple))
def test_manifest_round_trips_through_json(config, texts):
    manifest = Manifest(config, feature_names=texts, notes=texts, scaling={"site": {"min": [0.1, None]}})
    assert Manifest.from_json(manifest.to_json()) == manifest


def test_manifest_to_dict_stores_one_key_per_field():
    manifest = Manifest(CONFIGS["demo"], pixel_range=(0, 1), constant_events=())
    assert len(manifest.to_dict()) == len(fields(Manifest))


@pytest.mark.parametrize("name", ["graphs", "mvtec_bottle", "plant", "squad"])
def test_manifest_to_json_reproduces_bytes_of_format_1(name):
    (path,) = (FORMAT_1_ROOT / name).glob("manifest-*.json")
    content = path.read_bytes()
    manifest = replace(Manifest.from_json(content))  # a copy does not reuse the stored bytes
    assert manifest.to_json() == content


def test_manifest_from_dict_rejects_newer_format():
    record = Manifest(CONFIGS["demo"], format=FORMAT_VERSION + 1).to_dict()
    with pytest.raises(FormatVersionError, match="upgrade gtx-eval"):
        Manifest.from_dict(record)


def test_manifest_from_json_rejects_unknown_nested_key():
    record = Manifest(CONFIGS["cuad"]).to_dict()
    record["config"]["sources"][0]["mirror"] = ""
    with pytest.raises(FormatVersionError, match="unknown key 'mirror'"):
        Manifest.from_json(json.dumps(record).encode())
