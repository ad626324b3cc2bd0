from dataclasses import replace

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import hub_datasets
from conversion import build
from gtx_eval.cli.browse import app
from hub_datasets.storage.constant_events import ConstantEventFinder
from hub_datasets.storage.manifest import CONSTANT_MARGIN_ROWS, ConstantEvent
from hub_datasets.storage.transaction import commit_configs, open_staging_directory
from tests.small_configs import make_series

ROW_COUNT = 700


def make_rows(x, event_rows):
    masks = np.zeros(x.shape, bool)
    masks[event_rows] = True
    return pa.table(
        {
            "x": pa.FixedSizeListArray.from_arrays(x.ravel(), 2),
            "y": masks[:, 0].astype(int),
            "explanation": pa.FixedSizeListArray.from_arrays(masks.ravel(), 2),
            "id": [f"site/{index:09d}" for index in range(len(x))],
            "group": ["g"] * len(x),
            "domain": ["site"] * len(x),
            "event": [""] * len(x),
            "segment": [0] * len(x),
        }
    )


@settings(max_examples=40)
@given(st.sampled_from([199, 200, 310, 419, 420]), st.sets(st.integers(1, ROW_COUNT - 1), max_size=4), st.randoms())
def test_finder_applies_margin_for_any_batches(changed_row, boundaries, random):
    x = np.zeros((ROW_COUNT, 2), np.float32)
    x[:, 0] = np.nan
    x[changed_row, 1] = 1
    rows = make_rows(x, slice(300, 320))
    starts = [0, *sorted(boundaries)]
    batches = [rows[start:stop] for start, stop in zip(starts, [*starts[1:], ROW_COUNT], strict=True)]
    random.shuffle(batches)
    finder = ConstantEventFinder()
    for batch in batches:
        finder.add_rows(batch)
    sensors = ("a",) if 300 - CONSTANT_MARGIN_ROWS <= changed_row < 320 + CONSTANT_MARGIN_ROWS else ("a", "b")
    expected = ConstantEvent(domain="site", name="g", row_count=20, constant_sensors=sensors, marked_count=2)
    assert finder.list_events(("a", "b")) == (expected,)


def test_info_and_card_list_constant_events(tmp_path):
    x = np.random.default_rng(0).normal(size=(9_000, 3))
    x[2_000:3_000, 1] = 4
    x[4_000:4_020, 2] = 9  # constant during its event, but changed by it
    manifest = build(make_series(x=x), tmp_path)
    assert "| A1 | site | 20 | all | b |\n\n" in (tmp_path / "README.md").read_text()

    def run_info():
        output = CliRunner().invoke(app, ["info", "plant", "--data", str(tmp_path)], catch_exceptions=False).output
        return " ".join(output.split())

    output = run_info()
    assert "─ A1 site 20 all b A marked sensor is constant if" in output
    with open_staging_directory(tmp_path) as staging_directory:
        commit_configs(tmp_path, staging_directory, [replace(manifest, constant_events=None)])
    assert hub_datasets.read_manifest("plant", tmp_path).constant_events is None
    assert run_info() == output
