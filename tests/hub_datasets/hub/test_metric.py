import pytest
from huggingface_hub import SpaceCard

from hub_datasets.hub import push_metric
from tests.publishing import run_python

SPACE = "org/gtx_alignment"


def test_evaluate_loads_published_space(hub, gtx, tmp_path):
    private = gtx("push-metric", SPACE).stdout.splitlines()[-1].removeprefix("Load it with ")
    push_metric("open/gtx_alignment", "1.0.0", public=True)
    code = f"""import evaluate
public_metrics = [evaluate.load("open/gtx_alignment", revision=revision) for revision in ("1.0.0", "v1.0.0", None)]
for metric in ({private}, *public_metrics):
    print(metric.compute(predictions=[[0.9, 0.8, 0.7, 0.1]], references=[[1, 0, 1, 0]])["f1"])
"""
    assert run_python(code, tmp_path).split() == ["0.8"] * 4
    assert list(hub.repos["spaces/open/gtx_alignment"].tags) == ["v1.0.0"]
    space = hub.repos[f"spaces/{SPACE}"]
    assert space.private and space.sdk == SpaceCard(space.get_files()["README.md"].decode()).data.sdk == "static"
    assert f'evaluate.load("{SPACE}")'.encode() in space.get_files()["README.md"]
    assert b"<table>" in space.get_files()["index.html"]


def test_push_metric_is_idempotent():
    assert push_metric(SPACE).commit == push_metric(SPACE).commit


def test_push_metric_rejects_wrong_name_and_foreign_space(hub):
    with pytest.raises(ValueError, match=f"must be {SPACE}"):
        push_metric("org/metric")
    push_metric(SPACE)
    hub.repos[f"spaces/{SPACE}"].add_commit({"app.py": b""})
    with pytest.raises(ValueError, match="holds something else"):
        push_metric(SPACE)
