import numpy as np
import pytest

from gtx_eval.plots.graph_layout import compute_graph_layout


def test_compute_graph_layout_positions_cycle_on_circle():
    edges = np.column_stack([range(6), np.roll(range(6), 1)])
    positions = compute_graph_layout(6, edges)
    radii = np.linalg.norm(positions - positions.mean(axis=0), axis=1)
    assert radii == pytest.approx(radii.mean(), rel=0.01)
