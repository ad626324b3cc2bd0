import csv
import gzip
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conversion.tables import list_table_files, match_column_name, open_table, read_text_columns
from hub_datasets.errors import InvalidInputError

CLEAN_CSV = "time,flow,level\n2024-01-01 00:00:00,1.5,-2\n2024-01-01 00:00:01,,1234.25\n"
EXPECTED_VALUES = [[1.5, -2], [np.nan, 1234.25]]


def read_numbers(source, batch_cells=1000, decimal=None, **options):
    table = open_table(source, ["time"], **options)
    names = [table.require_column("flow"), table.require_column("level")]
    return np.concatenate([batch.to_matrix(names) for batch in table.iter_batches(names, decimal, batch_cells)])


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="données 1.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "semicolons and points": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bars": CLEAN_CSV.replace(",", "|"),
    "quoted decimal commas": CLEAN_CSV.replace("1.5", '"1,5"').replace("1234.25", '"1234,25"'),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.rstrip(),
    "title": "Plant 4, export\n\nsep=,\n" + CLEAN_CSV,
    "row of numbers above": "0,1,2\n" + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,\n  \n"),
    "padding": CLEAN_CSV.replace(",", ", "),
    "case": CLEAN_CSV.replace("time,flow,level", " TIME ,Flow ,LEVEL"),
    "delimiter after each row": CLEAN_CSV.replace("\n", ",\n"),
    "delimiter after the data only": CLEAN_CSV.replace("2\n", "2,\n").replace("25\n", "25,\n"),
    "Windows NaN": CLEAN_CSV.replace(",,", ",1.#QNAN,"),
    "typographic minus": CLEAN_CSV.replace(",-2", ",\N{MINUS SIGN}2"),
}


@pytest.mark.parametrize("batch_cells", [1, 1000])
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_open_table_reads_csv_variants(write_file, variant, batch_cells):
    np.testing.assert_array_equal(read_numbers(write_file(CSV_VARIANTS[variant]), batch_cells), EXPECTED_VALUES)


def test_open_table_reads_equal_values_from_every_format(write_file, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN_CSV), parse_dates=["time"])
    frame.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1, index=False)
    frame.set_index("time").to_parquet(tmp_path / "a.parquet")
    gzip_path = write_file(gzip.compress(CLEAN_CSV.encode()), "a.csv.gz")
    for source in (tmp_path / "a.xlsx", tmp_path / "a.parquet", gzip_path, frame, frame.astype(object)):
        np.testing.assert_array_equal(read_numbers(source), EXPECTED_VALUES)
    np.testing.assert_array_equal(
        read_numbers(write_file(CLEAN_CSV.encode("utf-16")), encoding="utf-16"), EXPECTED_VALUES
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_CSV.replace("1234.25", "high"), "row 3, column 'level': 'high' is not a number"),
        ("Title\n\n" + CLEAN_CSV.replace("-2\n", "-2\n\n").replace("1234.25", "?"), "row 6, column 'level'"),
        (CLEAN_CSV.replace("1234.25", '"1,234.25"'), "no thousands separator"),
        ('time,flow,level\n1,"1,234",2\n', "'1,234' is not a number with the decimal mark '.'"),
        ("time;flow;level\n1;1,5;2,5\n2;1.234;2\n", "'1.234' is not a number with the decimal mark ','"),
        ("time;flow;level\n1;998;2\n2;1.002;2\n", "'1.002' is not a number with the decimal mark ','"),
        (CLEAN_CSV.replace("1.5", "1,5"), "row 2: the header has 3 cells, and this row has 4"),
        (CLEAN_CSV[:-9], "row 3: the file is truncated"),
        (CLEAN_CSV.replace(",-2", ',"-2'), "row 2: a quote is not closed"),
        (CLEAN_CSV.replace("level", "flow"), "two columns are named 'flow'"),
        (CLEAN_CSV.replace("level", "levle"), "no column 'level'; did you mean 'levle'"),
        ("1,2,3\n4,5,6\n", "no row of column names"),
        ("", "is empty"),
        (CLEAN_CSV.replace("time", "°").encode("cp1252"), "not UTF-8"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
    ],
)
def test_open_table_reports_location_and_cause_of_invalid_file(write_file, content, message):
    with pytest.raises(InvalidInputError, match=f"données 1.csv.*{message}"):
        read_numbers(write_file(content))


def test_open_table_resolves_ambiguous_mark_by_option_or_delimiter(write_file):
    assert read_numbers(write_file('time,flow,level\n1,"1,250",2\n'), decimal=",")[0, 0] == 1.25
    assert read_numbers(write_file("time;flow;level\n1;1,250;2\n"))[0, 0] == 1.25
    assert read_numbers(write_file("time;flow;level\n1;1.250;2\n"))[0, 0] == 1.25


def test_open_table_reads_decimal_comma_in_later_batch(write_file):
    content = "time;flow;level\n" + "1;0;0\n" * 500 + "1;0,5;0\n"
    assert read_numbers(write_file(content), batch_cells=100)[-1, 0] == 0.5


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.parquet"])
def test_open_table_rejects_truncated_file(tmp_path, name):
    path = tmp_path / name
    frame = pd.read_csv(io.StringIO(CLEAN_CSV))
    {".gz": frame.to_csv, ".xlsx": frame.to_excel, ".parquet": frame.to_parquet}[path.suffix](path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises((InvalidInputError, OSError), match=f"{name} is truncated"):
        read_numbers(path)


def test_open_table_requires_sheet_when_workbook_has_several_tables(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me", "first"])
    for title, flow in (("March", 1), ("April", 2)):
        sheet = workbook.create_sheet(title)
        sheet.append(["time", "flow", "level"])
        sheet.append([0, flow, "3,5"])
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(InvalidInputError, match=r"several sheets \(March, April\)"):
        read_numbers(tmp_path / "a.xlsx")
    assert read_numbers(tmp_path / "a.xlsx", sheet="april").tolist() == [[2, 3.5]]


def test_match_column_name_normalizes_names_and_rejects_ambiguity():
    assert match_column_name("flow rate", ["Flow_Rate", "T"]) == "Flow_Rate"
    assert match_column_name("t", ["T", "t"]) == "t"
    with pytest.raises(InvalidInputError, match="did you mean 'a_b' or 'ab'"):
        match_column_name("A B", ["a_b", "ab"])


def test_list_table_files_skips_hidden_and_other_files(write_file, tmp_path):
    for name in (".DS_Store", "._a.csv", "~$a.xlsx", "notes.md", "A.CSV"):
        write_file("x", name)
    assert list_table_files(tmp_path) == [tmp_path / "A.CSV"]


@given(
    st.lists(st.tuples(st.text(' a,;"\n\té1'), st.text(' b,"\n')), max_size=20),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 30),
)
def test_read_text_columns_round_trips_csv_writer_output(tmp_path_factory, rows, delimiter, quoting, batch_cells):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("text", "label"), *rows])
    expected_rows = [(number, row) for number, row in enumerate(rows, 2) if "".join(row).strip()]
    _, columns, row_numbers = read_text_columns(path, ["text"])
    assert list(zip(row_numbers, zip(*columns.values(), strict=True), strict=True)) == expected_rows
    batched_cells = [
        cell
        for batch in open_table(path, ["text"]).iter_batches(batch_cells=batch_cells)
        for cell in batch.get_text("text")
    ]
    assert [cell.as_py() for cell in batched_cells] == columns["text"]


@given(st.lists(st.floats(width=32), min_size=1, max_size=30), st.sampled_from([(",", "."), (";", ",")]), st.booleans())
def test_open_table_round_trips_float32_values(tmp_path_factory, values, dialect, use_dash_for_missing):
    delimiter, decimal = dialect
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    frame = pd.DataFrame({"time": "now", "flow": values, "level": np.nan})
    frame.to_csv(path, sep=delimiter, decimal=decimal, na_rep="-" if use_dash_for_missing else "", index=False)
    np.testing.assert_array_equal(read_numbers(path, batch_cells=20)[:, 0], np.float32(values))


def test_open_table_matches_pandas_on_hai_slice(raw_dir):
    path = raw_dir / "hai-20.07/train1_head.csv"
    expected = pd.read_csv(path, sep=";")
    table = open_table(path)
    sensors = table.names[1:60]
    values = np.concatenate([batch.to_matrix(sensors) for batch in table.iter_batches(sensors, batch_cells=50_000)])
    assert table.names == list(expected.columns)
    assert values.shape == (3498, 59)
    np.testing.assert_array_equal(values, expected[sensors].to_numpy(np.float32))


def test_read_text_columns_reads_large_field_and_restores_field_size_limit(write_file):
    previous_limit = csv.field_size_limit()
    text = "word\n" * previous_limit
    _, columns, _ = read_text_columns(write_file(f'text,label\n"{text}",1\n'), ["text"])
    assert columns["text"] == [text]
    assert csv.field_size_limit() == previous_limit


@pytest.mark.parametrize("delimiter", ";\t|")
def test_open_table_rejects_thousands_separator_after_first_rows(write_file, delimiter):
    path = write_file(("time,flow,level\n" + "1,0,998\n" * 500 + "1,0,1.002\n").replace(",", delimiter))
    with pytest.raises(InvalidInputError, match=r"row 502.*--decimal \."):
        read_numbers(path, batch_cells=10_000)
    assert read_numbers(path, decimal=".")[-1, 1] == np.float32(1.002)


@pytest.mark.parametrize(
    ("header", "byte", "message"),
    [
        (b"", b"a", "without a line feed"),
        (b"", b"\n", "blank lines|no row of column names"),
        (CLEAN_CSV.encode(), b"1", "without a line feed"),
        (CLEAN_CSV.encode(), b"\n", "blank lines"),
    ],
)
def test_open_table_rejects_gzip_with_endless_line_or_blank_lines(write_file, header, byte, message):
    path = write_file(gzip.compress(header) + gzip.compress(byte * (1 << 20)) * 5000, "a.csv.gz")  # 5 GB
    with pytest.raises(InvalidInputError, match=message):
        read_numbers(path, batch_cells=1_000_000)


def make_sheet(*rows):
    """Make a sheet with a merged title, whose table starts at B2."""
    sheet = openpyxl.Workbook().active
    for row in (["Title"], ["time", "flow", "level"], *rows):
        sheet.append([None, *row])
    sheet.merge_cells("B1:D1")
    return sheet


def test_open_table_repeats_value_of_merged_cell_in_its_rows(tmp_path):
    sheet = make_sheet([0, 1.5, 1], [1, None, 2], [2, None, 3])
    sheet.merge_cells("C3:C4")
    sheet.parent.save(tmp_path / "a.xlsx")
    np.testing.assert_array_equal(read_numbers(tmp_path / "a.xlsx"), [[1.5, 1], [1.5, 2], [np.nan, 3]])


def test_open_table_rejects_cell_merged_across_numeric_columns(tmp_path):
    sheet = make_sheet([0, 1.5, 1], [1, 2])
    sheet.merge_cells("C4:D4")
    sheet.parent.save(tmp_path / "a.xlsx")
    with pytest.raises(InvalidInputError, match="row 4: the cell in 'flow' is merged"):
        read_numbers(tmp_path / "a.xlsx")


def test_open_table_rejects_formula_without_saved_value(tmp_path):
    make_sheet([0, 1.5, "=C3*2"]).parent.save(tmp_path / "a.xlsx")
    with pytest.raises(InvalidInputError, match="cell D3: the formula has no saved value"):
        read_numbers(tmp_path / "a.xlsx")

    def copy_with_value(value):
        with zipfile.ZipFile(tmp_path / "a.xlsx") as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as copy:
            for name in source.namelist():
                copy.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, source.read(name)))
        return tmp_path / "b.xlsx"

    with pytest.raises(InvalidInputError, match="no saved value"):
        read_numbers(copy_with_value(0))  # XlsxWriter's placeholder
    assert read_numbers(copy_with_value(3)).tolist() == [[1.5, 3]]


@pytest.mark.parametrize("row_span", [1, 2])
def test_open_table_rejects_merged_number_in_open_document(tmp_path, row_span):
    header = "".join(
        f'<table:table-cell office:value-type="string"><text:p>{name}</text:p></table:table-cell>'
        for name in ("time", "flow", "level")
    )
    number = f'<table:table-cell table:number-rows-spanned="{row_span}" office:value-type="float" office:value="7"/>'
    rows = "".join(f"<table:table-row>{cells}</table:table-row>" for cells in (header, number * 3))
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    if row_span == 1:
        assert read_numbers(tmp_path / "a.ods").tolist() == [[7, 7]]
    else:
        with pytest.raises(InvalidInputError, match="numbers in merged cells"):
            read_numbers(tmp_path / "a.ods")
