import itertools

import numpy as np
import pytest
from scipy import stats

from gtx_eval.bench.protocols.shift_tables import ResultKey, make_shift_tables
from gtx_eval.scoring.statistics.estimates import measure_mean


def test_make_shift_tables_omits_mean_when_algorithm_lacks_domain():
    measurement = measure_mean(np.random.default_rng(0).random(40), np.arange(40), 0)
    trainings = [("erm", "a"), ("erm", "b"), ("erm", "c"), ("dre", "a"), ("dre", "b")]
    measurements = {
        ResultKey(algorithm, domain, "ood", "model", "sc"): [measurement] for algorithm, domain in trainings
    }
    assert make_shift_tables("own", measurements, [0]).summary["algorithm"].tolist() == ["erm"]


def test_make_shift_tables_gives_wide_intervals_when_four_samples_agree():
    keys = itertools.starmap(
        ResultKey, itertools.product(["erm", "dre"], "ab", ["id", "ood"], ["grad"], ["pointing_game"])
    )
    tables = make_shift_tables("own", {key: [measure_mean(np.zeros(4), np.arange(4), 0)] for key in keys}, [0])
    assert tables.results["ci_high"].tolist() == pytest.approx([stats.binomtest(0, 4).proportion_ci().high] * 8)
    for table in (tables.summary, tables.differences):
        assert table["ci_high"].min() == pytest.approx(stats.binomtest(0, 8).proportion_ci().high)
