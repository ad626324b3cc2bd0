"""Notes on a conversion, whose private details are shown to the user and never stored."""

import re
from collections.abc import Iterable, Iterator
from typing import Self

# The notes in which release 0.1.0 stored names, each with its replacement. That release's wording is fixed.
_RELEASE_0_1_0_NOTES = {
    r"These arrays were not used: .*": "Some arrays were not used.",
    r"These columns are no sensors, and are left out: .*": "Some columns are not sensors, and are left out.",
    r"The labels are those of the column .*": "The label column was detected by its name.",
    r"The label .* was read as .*": "Two spellings of a label were read as one.",
    r"(.*?: (?:left out|unannotated)) \(.*": r"\1.",
    r"([\d,]+ rows of listed events) \(.*": r"\1 are labelled normal, and stay so.",
}
# A parenthesis, a quotation, or a list after a colon: the forms in which a note of format 1 can hold a name.
_POSSIBLE_NAME_PATTERN = re.compile(r"""\(|\s['"]|(?<!^Detection): (?!(left out|unannotated)\.$)""")


class Note(str):
    """A public message with private `details`, such as the names of files, columns or arrays.

    Its string value is the message alone, so a manifest or card that stores it cannot hold the details.
    """

    details: str

    def __new__(cls, message: str, details: str = "") -> Self:
        note = super().__new__(cls, message)
        note.details = details
        return note


def format_with_details(note: str) -> str:
    """Return the text of a note for the user's own terminal."""
    if isinstance(note, Note) and note.details:
        return f"{note.removesuffix('.')} ({note.details})."
    return note


def redact_stored_notes(notes: Iterable[str], format_version: int) -> Iterator[str]:
    """Yield a manifest's notes without private names. A note of format 1 that could still hold one is omitted."""
    for note in notes:
        for pattern, replacement in _RELEASE_0_1_0_NOTES.items():
            if match := re.fullmatch(pattern, note, re.DOTALL):
                note = match.expand(replacement)
        if format_version > 1 or not _POSSIBLE_NAME_PATTERN.search(note):
            yield note
