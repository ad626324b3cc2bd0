"""A `gtx shift` run that release 0.1.0 wrote must open in every later release."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import gtx_eval

FIXTURES = Path(__file__).parents[2] / "fixtures"
# The logits that release 0.1.0 computed for the first two held-out windows.
EXPECTED_LOGITS = {
    "erm": [[0.10952801, 0.01446875], [0.05088310, 0.07962287]],
    "dre": [[0.05451244, 0.06458092], [0.05780669, 0.06732894]],
}


@pytest.fixture
def stored_shift(tmp_path, monkeypatch):
    for name in ("shift_format_1", "machines_format_1"):
        shutil.copytree(FIXTURES / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return gtx_eval.load_shift("shift_format_1")


def test_load_shift_reads_all_tables_of_format_1(stored_shift):
    assert [len(stored_shift.results), len(stored_shift.summary), len(stored_shift.differences)] == [68, 34, 32]
    (f1,) = stored_shift.results.query("algorithm == 'erm' and distribution == 'ood' and metric == 'f1'")["value"]
    assert f1 == pytest.approx(10 / 19)
    assert stored_shift.failures == {}


@pytest.mark.parametrize("algorithm", EXPECTED_LOGITS)
def test_load_shift_restores_models_of_format_1(stored_shift, algorithm):
    samples = stored_shift.samples("ood")
    logits = stored_shift.model(algorithm)(samples.inputs(np.arange(2)))
    assert len(samples.table) == 170
    np.testing.assert_allclose(logits.detach(), EXPECTED_LOGITS[algorithm], atol=1e-5)
