"""What every `gtx add` command prints."""

from dataclasses import replace
from pathlib import Path

from gtx_eval.cli.output import print_dataset_summary, replace_control_characters
lazy from conversion.add.specification import Specification
lazy from hub_datasets import Manifest
lazy from hub_datasets.storage.notes import format_with_details


def print_specification(specification: Specification) -> None:
    """Print how the files are read. Each line starts with the option that changes it."""
    fields = specification.describe()
    width = max(map(len, fields), default=0)
    print("Specification:")
    for option, value in fields.items():
        print(replace_control_characters(f"  {option:<{width}}  {value}"))


def print_private_summary(result: Manifest | Specification, output_directory: Path) -> None:
    """Print the summary of a new config, including the private details of its notes, or the end of a dry run."""
    if not isinstance(result, Manifest):
        print("Dry run: nothing was written.")
        return
    print_dataset_summary([replace(result, notes=tuple(map(format_with_details, result.notes)))], output_directory)
