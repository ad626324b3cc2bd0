"""The Markdown body of the dataset card, rendered from card.md.jinja."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from hub_datasets.catalog import Config
from hub_datasets.modalities import MODALITIES, get_modality, has_inputs
from hub_datasets.storage.manifest import CONSTANT_SENSOR_DEFINITION, Counts, Manifest

_MARKUP_PATTERN = re.compile(
    r"""
    (?<!`)(?P<code>`[\w/ .-]+`)(?!`)  # a code span of plain words, which is not escaped
    | [\\<>\[\]|*#`~$&]               # syntax of Markdown, HTML or the Hub's LaTeX
    | (?<![^\W_])_ | _(?![^\W_])      # an underscore that is not inside a word
    | ^[-+]                           # a list marker
    """,
    re.VERBOSE,
)
_ORDERED_LIST_PATTERN = re.compile(r"^(\d+)([.)])(?!\S)")


def render_card_body(
    manifests: Sequence[Manifest], repo: str | None, tag: str | None, withdrawn: Mapping[str, str]
) -> str:
    """Render the text below the header. `manifests` includes collections, and is in display order."""
    stored_manifests = [manifest for manifest in manifests if not manifest.members]
    member_names = {name for manifest in manifests for name in manifest.members}
    modality_names = {manifest.config.modality for manifest in stored_manifests}
    modality_texts = {name: modality.card for name, modality in MODALITIES.items() if name in modality_names}
    processing_notes = dict.fromkeys(note for text in modality_texts.values() for note in text.processing_notes)
    return _load_template().render(
        repo=repo,
        tag=tag,
        withdrawn=withdrawn,
        manifests_by_name={manifest.config.name: manifest for manifest in manifests},
        section_manifests=[manifest for manifest in manifests if manifest.config.name not in member_names],
        example_manifest=min(stored_manifests, key=_rank_example, default=None),
        modality_texts=modality_texts,
        constant_sensor_definition=CONSTANT_SENSOR_DEFINITION,
        processing_notes=list(processing_notes),
    )


def _rank_example(manifest: Manifest) -> tuple[bool, bool, bool, int]:
    """Order configs for the loading example: inoffensive first, then with inputs, without warnings, and by size."""
    has_warnings = bool(_format_warnings(manifest))
    return manifest.config.has_offensive_content, not has_inputs(manifest), has_warnings, manifest.total.rows


@cache
def _load_template() -> Template:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, trim_blocks=True, undefined=StrictUndefined)
    environment.tests["with_inputs"] = has_inputs
    environment.filters.update(
        escape_markdown=_escape_markdown,
        format_link=_format_link,
        format_count_cells=_format_count_cells,
        format_warnings=_format_warnings,
        format_number="{:,}".format,
        get_unit=lambda manifest: get_modality(manifest.config.modality).unit,
    )
    return environment.get_template("card.md.jinja")


def _escape_markdown(text: str) -> str:
    """Escape a user's text, so that it cannot form HTML, a link, a table cell or a new block."""
    single_line = " ".join(text.split())
    escaped = _MARKUP_PATTERN.sub(lambda match: match["code"] or f"\\{match[0]}", single_line)
    return _ORDERED_LIST_PATTERN.sub(r"\1\\\2", escaped)


def _format_link(url: str, title: str) -> str:
    """Return a Markdown link, or plain text if `url` is not an HTTP URL."""
    if not url.startswith(("https://", "http://")):
        return _escape_markdown(url)
    return f"[{_escape_markdown(title)}]({quote(url, safe=':/?#=&%')})"


def _format_warnings(manifest: Manifest) -> str:
    warnings = []
    if manifest.config.synthetic:
        warnings.append("**synthetic**")
    if manifest.partial:
        warnings.append("**partial**")
    if manifest.config.has_offensive_content:
        warnings.append("**offensive text**")
    if not has_inputs(manifest):
        warnings.append("**no `x`**")
    return ", ".join(warnings)


def _format_count_cells(counts: Counts, config: Config) -> str:
    cells = [
        f"{counts.rows:,}",
        f"{counts.positives:,}" if config.has_negatives else "",
        f"{counts.unannotated:,}",
        f"{counts.marked:,}",
        f"{counts.marked_per_positive:,.2f}" if counts.cells else "",
        f"{counts.marked_share:.2%}" if counts.cells else "",
    ]
    return " | ".join(cells)
