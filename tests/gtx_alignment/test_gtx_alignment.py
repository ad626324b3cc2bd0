import pickle
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import evaluate
import numpy as np
import pytest
from huggingface_hub import RepoCard

import gtx_eval
from gtx_eval.scoring.errors import ScoringError
from tests.gtx_eval.scoring.oracles import approx, make_random_attributions

ATTRIBUTIONS, MASKS = make_random_attributions((24, 6, 5))


@pytest.fixture(autouse=True)
def isolate_directory_and_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("the metric must not use the network"))


def test_evaluate_loads_metric_by_name_from_working_directory():
    shutil.copytree(gtx_eval.METRIC_DIR, "gtx_alignment")
    result = evaluate.load("gtx_alignment").compute(predictions=ATTRIBUTIONS, references=MASKS, sign="raw")
    assert isinstance(result, dict)
    assert result == gtx_eval.score(ATTRIBUTIONS, MASKS, sign="raw")
    assert pickle.loads(pickle.dumps(result)).options["sign"] == "raw"


def test_metric_matches_score_for_batches_and_single_samples():
    options = {"metrics": ["aupro", "ndcg", "f1"], "intervals": True, "seed": 3}
    metric = gtx_eval.load_metric(**options)
    for _ in range(2):  # `compute` resets the metric
        metric.add_batch(predictions=ATTRIBUTIONS[:8], references=MASKS[:8], groups=range(8), covers="full")
        metric.add(prediction=ATTRIBUTIONS[8], reference=MASKS[8], groups=8, covers="full")
        assert len(metric) == 9
        result = metric.compute(predictions=ATTRIBUTIONS[9:], references=MASKS[9:], groups=range(9, 24), threshold=1)
        assert result == approx(
            gtx_eval.score(ATTRIBUTIONS, MASKS, groups=range(24), covers="full", threshold=1, **options)
        )


def test_metric_accepts_ragged_samples_and_rejects_shape_mismatch():
    metric = gtx_eval.load_metric()
    result = metric.compute(predictions=[[[1, 0], [0, 0]], [0, 2, 0]], references=[[[1, 0], [0, 0]], [0, 1, 0]])
    assert result["f1"] == 1
    with pytest.raises(ScoringError, match="sample 0: the attribution is 2 x 2 but the mask is 3"):
        metric.add(prediction=np.eye(2), reference=[0, 1, 0])
    with pytest.raises(ScoringError, match="nothing to score"):
        metric.compute()


def test_metric_rejects_changed_option_without_losing_samples():
    metric = gtx_eval.load_metric()
    metric.add_batch(predictions=ATTRIBUTIONS[:8], references=MASKS[:8], sign="raw")
    metric.add_batch(predictions=ATTRIBUTIONS[8:], references=MASKS[8:], sign="raw")
    with pytest.raises(ScoringError, match=r"sign='abs' comes too late.*evaluate\.load"):
        metric.compute(sign="abs")
    assert metric.compute(sign="raw") == gtx_eval.score(ATTRIBUTIONS, MASKS, sign="raw")


def test_metric_matches_score_inside_combine():
    combined = evaluate.combine([gtx_eval.load_metric()])
    combined.add(prediction=ATTRIBUTIONS[0], reference=MASKS[0])
    combined.add_batch(predictions=ATTRIBUTIONS[1:], references=MASKS[1:])
    assert combined.compute() == gtx_eval.score(ATTRIBUTIONS, MASKS)


def test_metric_matches_score_with_several_ranks(tmp_path):
    options = {"num_process": 3, "cache_dir": str(tmp_path), "timeout": 30, "memory_budget": 100}
    metrics_by_rank = [gtx_eval.load_metric(process_id=rank, **options) for rank in range(3)]
    # The last rank gets no samples.
    for metric, batch_slice in zip(metrics_by_rank, (slice(10), slice(10, None)), strict=False):
        metric.add_batch(predictions=ATTRIBUTIONS[batch_slice], references=MASKS[batch_slice])
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(lambda metric: metric.compute(), metrics_by_rank))
    assert results == [approx(gtx_eval.score(ATTRIBUTIONS, MASKS)), None, None]


def test_card_declares_static_space_and_lists_every_metric():
    card = RepoCard.load(gtx_eval.METRIC_DIR / "README.md")
    assert card.data["sdk"] == "static"
    assert [name for name in gtx_eval.METRICS if f"`{name}`" not in card.text] == []
