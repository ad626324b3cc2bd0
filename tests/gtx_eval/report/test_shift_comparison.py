from dataclasses import replace

import pandas as pd
import pytest

from gtx_eval.report.shift_comparison import build_shift_comparisons
from gtx_eval.results import MEAN_DOMAIN
from tests.gtx_eval.report.records import RUN_RECORD, SHIFT_RECORD, set_values


def test_shift_comparison_tabulates_stored_values():
    (comparison,) = build_shift_comparisons({"run": RUN_RECORD, "shift": SHIFT_RECORD})
    header, erm_row, _, chance_row = comparison.build_held_out_table().rows
    assert header == ["Algorithm", "Accuracy", "AUROC", "iAUC", "Random iAUC", "DEC", "SC", "Mask F1"]
    assert erm_row[:3] == ["erm", "0.750 [0.315, 1.000]", "0.694 [0.149, 1.000]"]
    assert chance_row == ["chance", "0.500", "0.500", "-", "-", "-", "-", "0.476"]
    expected_gap_row = ["AUROC", "erm", "0.861 [0.381, 1.000]", "0.694 [0.149, 1.000]", "0.167 [-0.423, 0.757]"]
    assert comparison.build_gap_table().rows[3] == expected_gap_row
    assert comparison.build_terminal_table().rows[3] == ["AUROC", "erm", "0.861", "0.694 [0.149, 1.000]", "0.167"]


def test_main_estimates_include_flat_maps_when_there_are_any():
    (comparison,) = build_shift_comparisons({"shift": set_values(SHIFT_RECORD, "grad", flat_maps=0.25)})
    assert "flat_maps" in comparison.main_estimates


def test_build_shift_comparisons_adds_run_names_to_equal_titles():
    titles = [comparison.title for comparison in build_shift_comparisons({"x": SHIFT_RECORD, "y": SHIFT_RECORD})]
    assert titles == ["machines, grad: a held out (x)", "machines, grad: a held out (y)"]


@pytest.mark.parametrize(("unconverged_fraction", "label"), [(0.5, "lime (not converged)"), (0.05, "lime")])
def test_build_shift_comparisons_labels_unconverged_domain_and_mean(unconverged_fraction, label):
    results_a = set_values(SHIFT_RECORD, "grad", convergence_error=0.01, unconverged_fraction=0).results
    results_b = set_values(
        SHIFT_RECORD, "grad", convergence_error=0.3, unconverged_fraction=unconverged_fraction
    ).results
    record = replace(
        SHIFT_RECORD,
        methods={"lime": SHIFT_RECORD.methods["grad"]},
        held_out=dict.fromkeys("ab", SHIFT_RECORD.held_out["a"]),
        results=pd.concat([results_a, results_b.assign(held_out="b")]).replace({"method": {"grad": "lime"}}),
    )
    comparisons = build_shift_comparisons({"shift": record})
    assert [comparison.title for comparison in comparisons] == [
        f"machines, {label}: mean over 2 held-out domains",
        "machines, lime: a held out",
        f"machines, {label}: b held out",
    ]
    assert [comparison.held_out for comparison in comparisons if comparison.is_overview] == [MEAN_DOMAIN]
    assert "Median convergence error of lime, at worst: 30.0%" in comparisons[0].build_terminal_table().notes[-1]
