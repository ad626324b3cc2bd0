import csv
from dataclasses import replace

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from gtx_eval.results import read_record
from tests.gtx_eval.report.records import RUN_RECORD, store_record


@given(name=st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1))
def test_write_record_round_trips_names_and_never_writes_formula(name, tmp_path_factory):
    columns = {"method": [name, "NA"], "value": [0.1, -1]}
    record = replace(RUN_RECORD, models={}, results=pd.DataFrame(columns))
    directory = store_record(record, tmp_path_factory.mktemp("csv"))
    assert read_record(directory).results.to_dict("list") == columns
    first_row = next(csv.DictReader((directory / "results.csv").read_text().splitlines()))
    assert first_row["method"][0] not in "=+-@"
