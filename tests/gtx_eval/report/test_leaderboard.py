import math
from dataclasses import replace

import pytest

from gtx_eval.report.leaderboard import build_leaderboards
from gtx_eval.results import read_record
from gtx_eval.results.records import MethodIdentity
from tests.gtx_eval.report.records import RUN_RECORD, SHIFT_RECORD, replace_dataset, replace_method, set_values
from tests.small_runs import run_small_benchmark

IDENTITY = MethodIdentity(built_in="grad", code_hash="1")
OTHER_IDENTITY = MethodIdentity(built_in="grad", code_hash="2")


def list_grad_names(records):
    (leaderboard,) = build_leaderboards(records)
    return [row.name for row in leaderboard.rows if row.method == "grad"]


def test_build_tables_ranks_methods_and_ends_with_chance():
    record = set_values(RUN_RECORD, "intg", model_gain=0.25, model_calls=1040.0)
    record = replace(record, results=record.results.assign(ci_low=math.nan))
    (leaderboard,) = build_leaderboards({"run": record, "shift": SHIFT_RECORD})
    main_table, secondary_table = leaderboard.build_tables()
    assert main_table.title == "plant, lr"
    assert main_table.notes[0] == "The model's AUROC is 0.533 on 220 test samples; chance is 0.50."
    assert main_table.rows[0] == ["Method", "F1", "AP", "Model gain"]
    assert main_table.rows[1:5] == [
        ["deviation (baseline)", "0.706", "0.561", "-"],
        ["random (baseline)", "0.600", "0.460", "-"],
        ["intg", "0.545", "0.336", "0.250"],
        ["grad", "0.500", "0.333", "-"],
    ]
    assert main_table.rows[5][:3] == ["chance", "0.500", "0.333"]
    assert secondary_table.rows == [
        ["Method", "Model calls", "AP per sample", "AUROC", "FPR", "FNR"],
        ["deviation (baseline)", "-", "0.722", "0.694", "0.417", "0.000"],
        ["random (baseline)", "-", "0.528", "0.514", "0.667", "0.000"],
        ["intg", "1,040", "0.611", "0.444", "0.833", "0.000"],
        ["grad", "-", "0.333", "0.000", "1.000", "0.000"],
        ["chance", "-", "0.333", "0.500", "-", "-"],
    ]


def test_ranked_rows_puts_undefined_score_last():
    (leaderboard,) = build_leaderboards({"run": set_values(RUN_RECORD, "deviation", f1=math.nan)})
    assert [row.name for row in leaderboard.ranked_rows] == ["random", "intg", "grad", "deviation"]


@pytest.mark.parametrize(("ci_low", "expected"), [(0.5, True), (0.51, False), (math.nan, False)])
def test_is_model_at_chance_uses_lower_bound(ci_low, expected):
    (leaderboard,) = build_leaderboards({"run": replace(RUN_RECORD, results=RUN_RECORD.results.assign(ci_low=ci_low))})
    assert leaderboard.is_model_at_chance == expected


@pytest.mark.usefixtures("no_report")
def test_build_leaderboards_merges_only_equal_checkpoints_and_samples(demo_data, tmp_path):
    options_by_run = {
        "first": {"methods": {"grad": "grad", "inputs": lambda model, inputs, target: inputs}},
        "same": {"methods": ["grad", "intg"]},
        "retrained": {"train_steps": 5},
        "resampled": {"samples": 5},
    }
    for name, options in options_by_run.items():
        run_small_benchmark(demo_data, tmp_path / name, models="lr", **options)
    leaderboards = build_leaderboards({name: read_record(tmp_path / name) for name in options_by_run})
    assert [leaderboard.run_names for leaderboard in leaderboards] == [["first", "same"], ["retrained"], ["resampled"]]
    assert sorted(row.name for row in leaderboards[0].rows) == [
        "deviation",
        "grad",
        "inputs",
        "intg",
        "random",
        "recent_deviation",
    ]


def test_build_leaderboards_adds_run_names_to_equal_titles():
    records = {"a": RUN_RECORD, "b": RUN_RECORD, "c": replace_dataset(RUN_RECORD, digest="other")}
    assert [leaderboard.title for leaderboard in build_leaderboards(records)] == ["plant, lr (a, b)", "plant, lr (c)"]


@pytest.mark.parametrize(
    ("identity", "seed", "f1", "expected_names"),
    [
        (IDENTITY, 0, 0.51, ["grad"]),
        (OTHER_IDENTITY, 0, 0.5, ["grad", "grad (second)"]),
        (IDENTITY, 1, 0.5, ["grad"]),
        (IDENTITY, 1, 0.51, ["grad", "grad (second)"]),
        (None, 0, 0.5, ["grad"]),
        (None, 0, 0.51, ["grad", "grad (second)"]),
    ],
)
def test_build_leaderboards_merges_methods_by_identity_or_else_by_values(identity, seed, f1, expected_names):
    first = replace_method(RUN_RECORD, "grad", identity=IDENTITY)
    second = set_values(replace_method(RUN_RECORD, "grad", identity=identity), "grad", f1=f1)
    second = replace(second, settings=replace(second.settings, seed=seed))
    assert list_grad_names({"first": first, "second": second}) == expected_names


def test_build_leaderboards_merges_method_with_renamed_row():
    variant = set_values(RUN_RECORD, "grad", f1=0.9)
    assert list_grad_names({"first": RUN_RECORD, "second": variant, "third": variant}) == ["grad", "grad (second)"]


def test_build_leaderboards_keeps_pairs_once_and_examples_of_later_run():
    (leaderboard,) = build_leaderboards({"first": RUN_RECORD.drop_examples(), "second": RUN_RECORD})
    assert len(leaderboard.differences) == len(RUN_RECORD.pairs)
    assert [example.rank for example in leaderboard.rows[0].info.examples] == ["best", "typical", "worst"]
