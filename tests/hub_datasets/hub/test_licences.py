import pytest
from huggingface_hub import DatasetCard

from conversion.add.config import make_user_config
from hub_datasets import CONFIGS
from hub_datasets.catalog.licences import validate_licence
from hub_datasets.hub import push
from tests.publishing import REPO, build_series_config, get_repository


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GPLv3", "gpl-3.0"),
        ("Apache 2", "apache-2.0"),
        ("ISC", "isc"),
        ("etalab-2.0", "etalab-2.0"),
        ("EUPL 1.2", "eupl-1.2"),
        ("cc-by-nd-4.0", "cc-by-nd-4.0"),
        ("CC BY-SA 2.0", "cc-by-sa-2.0"),
    ],
)
def test_user_config_recognizes_open_licences(text, expected):
    config = make_user_config("own", "series", "detection", text)
    assert (config.licence, config.redistributable) == (expected, True)


def test_user_config_rejects_a_nonexistent_version():
    with pytest.raises(ValueError, match=r"cc-by-4\.0.*got 'cc-by-4\.1'"):
        make_user_config("own", "series", "detection", "cc-by-4.1")


def test_catalog_has_valid_licences():
    for config in CONFIGS.values():
        validate_licence(config.licence, config.name)


@pytest.mark.parametrize("dry_run", [False, True])
def test_push_rejects_an_invalid_licence_before_writing(hub, data, dry_run):
    build_series_config(data, "typo", licence="cc-by-4.1")
    with pytest.raises(ValueError, match="licence of typo"):
        push(REPO, "v1", data, dry_run=dry_run)
    assert not hub.repos and not hub.storage


def test_push_creates_nothing_if_the_hub_rejects_the_card(hub, data):
    hub.licences.remove("mit")
    with pytest.raises(OSError, match='"license" must be one of'):
        push(REPO, "v1", data)
    assert not hub.repos and not hub.storage


def test_push_declares_an_unlisted_licence_as_other(hub, data):
    build_series_config(data, "flickr", licence="cc-by-sa-2.0")
    push(REPO, "v1", data)
    files = get_repository(hub).get_files()
    metadata = DatasetCard(files["README.md"].decode()).data
    assert (metadata.license, metadata["license_name"]) == (["mit", "other"], "cc-by-sa-2.0")
    assert b"https://creativecommons.org/licenses/by-sa/2.0/" in files[metadata["license_link"]]
    push(REPO, "v2", data, remove=["flickr"])
    assert "LICENSE" not in get_repository(hub).get_files()


def test_push_keeps_a_handwritten_license_file(hub, data):
    push(REPO, "v1", data)
    get_repository(hub).add_commit(get_repository(hub).get_files() | {"LICENSE": b"Our terms"})
    build_series_config(data, "flickr", licence="cc-by-sa-2.0")
    push(REPO, "v2", data)
    assert get_repository(hub).get_files()["LICENSE"] == b"Our terms"
