"""Terminal output that several commands share. Users' text is never interpreted as markup or control codes."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

lazy from rich.box import SIMPLE_HEAD
lazy from rich.console import Console
lazy from rich.table import Table

lazy from hub_datasets import Manifest
lazy from hub_datasets.modalities import get_modality

# The width of a table in a pipe or a file, where wrapped rows would be hard to process.
_REDIRECTED_OUTPUT_WIDTH = 200


def replace_control_characters(text: str) -> str:
    """Replace each control character, which a terminal would interpret, with a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def print_table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], justify: Literal["left", "right"] = "right"
) -> None:
    """Print a table. `justify` applies to every column but the first, which is left-aligned."""
    table = Table(box=SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, column in enumerate(columns):
        table.add_column(column, justify="left" if index == 0 else justify, overflow="fold")
    for row in rows:
        table.add_row(*map(replace_control_characters, row))
    width = None if sys.stdout.isatty() else _REDIRECTED_OUTPUT_WIDTH
    Console(markup=False, emoji=False, highlight=False, width=width).print(f"\n{title}", table)


def print_dataset_summary(manifests: Sequence[Manifest], dataset_directory: Path) -> None:
    """Print the counts, notes and licence of the configs that a command wrote, and how to load them."""
    for manifest in manifests:
        _print_config_summary(manifest)
    first_manifest, *other_manifests = manifests
    name = first_manifest.config.name
    if other_manifests:
        name = first_manifest.config.collection
        total = sum((manifest.total for manifest in other_manifests), first_manifest.total)
        unit = get_modality(first_manifest.config.modality).unit
        print(f"Together: {total.rows:,} rows, {total.positives:,} positive, {total.marked:,} marked {unit}")
    print(f'Load it with load_dataset("{dataset_directory.as_posix()}", "{name}")')


def _print_config_summary(manifest: Manifest) -> None:
    config = manifest.config
    total = manifest.total
    count_descriptions = [f"{total.rows:,} rows"]
    if config.has_negatives:
        count_descriptions.append(f"{total.positives:,} positive")
    if manifest.has_masks:
        count_descriptions.append(f"{total.marked:,} marked {get_modality(config.modality).unit}")
    if manifest.has_masks and total.unannotated > 0:
        count_descriptions.append(f"{total.unannotated:,} unannotated")
    print(f"{config.name}: {', '.join(count_descriptions)}")
    print("  " + ", ".join(f"{split} {counts.rows:,}" for split, counts in manifest.counts.items()))

    restriction = "" if config.redistributable else "; not to be redistributed"
    for note in (*manifest.remarks, f"Licence: {config.licence or 'none stated'}{restriction}."):
        print(replace_control_characters(f"  {note}"))
