"""Checks of a workbook's XML for values that Calamine would return as empty cells."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from hub_datasets.errors import InvalidInputError

_FORMULA_TAG = re.compile(rb"<f[ >/]")
_FORMULA_CELL = re.compile(
    rb'<c r="(?P<column>[A-Z]+)(?P<row>\d+)"(?P<attributes>[^>]*)>\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*'
    rb"(?:<v>(?P<value>[^<]*)</v>)?"
)
_MERGED_ODS_NUMBER = re.compile(
    rb'<table:table-cell(?=[^>]*value-type="float")(?=[^>]*number-(?:rows|columns)-spanned="(?!1")\d)'
)


def reject_merged_numbers(path: Path) -> None:
    """Raise `InvalidInputError` if an .ods file has a number in a merged cell, whose range Calamine cannot report."""
    with _open_archive(path) as archive:
        content = archive.read("content.xml")
    if _MERGED_ODS_NUMBER.search(content):
        raise InvalidInputError(f"{path} has numbers in merged cells: unmerge and fill them, or save it as .xlsx")


def require_formula_values(path: Path, sheet_name: str, first_row_number: int) -> None:
    """Raise `InvalidInputError` if a formula of an .xlsx sheet, from `first_row_number` on, was never calculated.

    Libraries write formulas without calculating them: openpyxl saves no value, and XlsxWriter saves 0 for all.
    """
    with _open_archive(path) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        content = archive.read(_find_sheet_member(archive, workbook, sheet_name))
    if not _FORMULA_TAG.search(content):
        return

    cells = [cell for cell in _FORMULA_CELL.finditer(content) if int(cell["row"]) >= first_row_number]
    needs_calculation = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    if not (needs_calculation and all(cell["value"] == b"0" for cell in cells)):
        cells = [cell for cell in cells if not cell["value"] and b't="str"' not in cell["attributes"]]
    if cells:
        reference = (cells[0]["column"] + cells[0]["row"]).decode()
        raise InvalidInputError(
            f"{path}, cell {reference}: the formula has no saved value ({len(cells):,} such cells). "
            "Open the workbook in a spreadsheet program, recalculate it and save it."
        )


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError) as error:
        raise InvalidInputError(f"{path} is truncated, corrupt or not a workbook: {error}") from None


def _find_sheet_member(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str) -> str:
    """Return the name of the archive member that holds the sheet."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.attrib["Target"] for element in relationships}
    ids = {
        sheet.get("name"): value
        for sheet in workbook.iterfind("{*}sheets/{*}sheet")
        for attribute, value in sheet.items()
        if attribute.endswith("}id")  # the namespace differs in strict workbooks
    }
    return str(PurePosixPath("/xl", targets[ids[sheet_name]])).removeprefix("/")
