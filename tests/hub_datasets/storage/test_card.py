import html
import re

import pytest
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hub_datasets import CONFIGS, Config, Manifest
from hub_datasets.errors import CorruptFileError
from hub_datasets.storage.card import parse_card, render_card
from hub_datasets.storage.manifest import Counts, Shard

MARKUP_FRAGMENTS = [*"\\<>[]()|*#`~$&_-+!=. \n1a", "```", "<b>", "&lt;", "---\n", "[a](b)", "12. ", "{{ 1 }}"]


def make_manifest(config, **fields):
    counts = Counts(rows=1_500, positives=30, unannotated=10, marked=50, cells=200)
    path = f"{config.name}/test-00000-{'0' * 16}.parquet"
    shard = Shard(split="test", path=path, sha256="0" * 64, size=1, counts=counts)
    return Manifest(config, shards=(shard,), **fields)


def render_html(manifest):
    return MarkdownIt().enable(["table", "strikethrough"]).render(DatasetCard(render_card([manifest])).text)


@pytest.mark.parametrize("name", [name for name, config in CONFIGS.items() if not config.collection])
def test_card_shows_config_record_and_counts(name):
    config = CONFIGS[name]
    page = render_html(make_manifest(config))
    page_text = html.unescape(re.sub(r"<[^>]+>", "", page))
    for value in (config.title, config.description, config.licence, config.credit, config.masks, *config.limits):
        assert value.replace("`", "") in page_text
    for url in filter(None, (config.homepage, *config.links.values())):
        assert f'href="{url}"' in page
    assert re.search(r"test\s+1,500\s+(30\s+)?10\s+50\s+2.50\s+25.00%", page_text)


def test_card_header_has_fields_for_hub_viewer_and_search():
    stored_names = ["demo", "mvtec_bottle", "mvtec_screw", "squad"]
    text = render_card([make_manifest(CONFIGS[name]) for name in stored_names], "o/g", "v1")
    header = DatasetCard(text).data
    config_names = [entry["config_name"] for entry in header["configs"]]
    assert config_names == ["mvtec", "mvtec_bottle", "mvtec_screw", "squad", "demo"]
    assert MetadataConfigs.from_dataset_card_data(header).get_default_config_name() == "mvtec"
    assert header.license == ["apache-2.0", "cc-by-nc-sa-4.0", "cc-by-sa-4.0"]
    assert header.size_categories == ["1K<n<10K"]
    assert {"timeseries", "image", "text"} < set(header.tags)
    assert "question-answering" in header.task_categories
    assert list(parse_card(text, "card")["gtx"]["manifests"]) == stored_names


def test_card_describes_only_stored_modalities():
    text = render_card([make_manifest(CONFIGS[name]) for name in ("squad", "benzene")])
    assert re.findall(r"^\| (series|image|text|graph|grid) \|", text, re.MULTILINE) == ["text", "graph"]
    assert text.count("Where the publisher of text") == 1


@given(st.lists(st.sampled_from(MARKUP_FRAGMENTS), min_size=1, max_size=8).map("".join).filter(str.strip))
def test_card_escapes_markup_in_user_text(user_text):
    def get_html_tags(text):
        text_fields = dict.fromkeys(("title", "description", "credit", "masks", "homepage"), text)
        config = Config("mine", "series", "detection", limits=(text,), **text_fields)
        manifest = make_manifest(config, feature_names=(text, text), notes=(text,))
        assert parse_card(render_card([manifest]), "card")["gtx"]["manifests"] == {"mine": manifest.path}
        return [tag for tag in re.findall(r"</?(\w+)", render_html(manifest)) if tag != "code"]

    assert get_html_tags(user_text) == get_html_tags("plain")


@pytest.mark.parametrize(
    "text", ["# Notes", "---\n[\n---", "---\ndate: 2020-13-45\n---", "---\ngtx: {format: 1, manifests: {a: 1}}\n---"]
)
def test_parse_card_rejects_foreign_header(text):
    with pytest.raises(CorruptFileError, match="not a card that gtx wrote"):
        parse_card(text, "README.md")
