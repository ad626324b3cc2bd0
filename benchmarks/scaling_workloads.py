"""Workloads of any size for the `scaling` suite, on simulated data."""

import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

import conversion
import gtx_eval
import hub_datasets
from conversion.add import add_grids, add_images, add_series, add_text
from gtx_eval.report import write_report
from gtx_eval.suites.result_store import read_reference_results, store_result
from hub_datasets.storage.verification import verify_configs

_IMAGE_SIDE = 64
_SENSOR_COUNT = 20
_TEXT = " ".join(["a good film with a bad end"] * 10)
_RUN_OPTIONS = {"models": "forecaster", "methods": ["grad", "intg"], "window": 20, "progress": False}


@dataclass(frozen=True)
class Workload:
    """One job as a Python call and, if it has one, as the arguments of a `gtx` command in its directory."""

    call: Callable[[], object]
    arguments: Sequence[str] = ()


@dataclass(frozen=True)
class Feature:
    """A feature, its usual size, and a function that writes the inputs of a size to a directory."""

    unit: str
    size: int
    prepare: Callable[[Path, int], Workload]


def _make_add_workload(kind: str, add: Callable[..., object], directory: Path, source_name: str) -> Workload:
    call = functools.partial(add, "mine", directory / source_name, out=directory / "gtx")
    return Workload(call, ["add", kind, "mine", "--source", source_name, "--out", "command"])


def _prepare_series(directory: Path, row_count: int) -> Workload:
    rows = np.arange(row_count)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, _SENSOR_COUNT)).round(3)).add_prefix("sensor")
    is_attacked = rows % 1000 >= 950
    table["time"] = pd.date_range("2020-01-01", periods=row_count, freq="s")
    table["label"] = is_attacked.astype(int)
    table["split"] = np.where(rows < row_count // 2, "train", "test")
    table.to_csv(directory / "rows.csv", index=False)
    return _make_add_workload("series", add_series, directory, "rows.csv")


def _format_voc(name: str) -> str:
    size = f"<size><width>{_IMAGE_SIDE}</width><height>{_IMAGE_SIDE}</height></size>"
    box = "<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    return f"<annotation><filename>{name}</filename>{size}<object><name>crack</name>{box}</object></annotation>"


def _format_labelme(name: str) -> str:
    shape = {"label": "crack", "shape_type": "polygon", "points": [[5, 5], [30, 8], [20, 30]]}
    return json.dumps({"imagePath": name, "imageWidth": _IMAGE_SIDE, "imageHeight": _IMAGE_SIDE, "shapes": [shape]})


def _prepare_images(directory: Path, count: int, *, suffix: str, format_annotation: Callable[[str], str]) -> Workload:
    generator = np.random.default_rng(0)
    (directory / "source").mkdir()
    for index in range(count):
        path = directory / "source" / f"{index}.jpg"
        Image.fromarray(generator.integers(0, 256, (_IMAGE_SIDE, _IMAGE_SIDE, 3), np.uint8)).save(path)
        path.with_suffix(suffix).write_text(format_annotation(path.name))
    return _make_add_workload("images", add_images, directory, "source")


def _prepare_texts(directory: Path, count: int) -> Workload:
    records = [{"id": index, "text": f"{_TEXT} {index}", "label": [[2, 6, "GOOD"]]} for index in range(count)]
    (directory / "doccano.jsonl").write_text("\n".join(map(json.dumps, records)))
    return _make_add_workload("text", add_text, directory, "doccano.jsonl")


def _prepare_grids(directory: Path, count: int) -> Workload:
    patches = np.random.default_rng(0).standard_normal((count, 3, 16, 16), np.float32)
    np.savez(directory / "patches.npz", x=patches, y=patches[:, 0], domain=np.arange(count) % 4)
    return _make_add_workload("grids", add_grids, directory, "patches.npz")


def _prepare_verification(directory: Path, row_count: int) -> Workload:
    _prepare_series(directory, row_count).call()
    return Workload(lambda: verify_configs(directory / "gtx"), ["verify"])


def _prepare_source_splits(directory: Path, row_count: int) -> Workload:
    _prepare_series(directory, row_count).call()
    return Workload(lambda: hub_datasets.load("mine", directory / "gtx", splits="source"))


def _prepare_run(directory: Path, sample_count: int) -> Workload:
    conversion.convert("demo", out=directory / "gtx")
    arguments = f"run demo --model forecaster --method grad --method intg --window 20 --samples {sample_count}"
    options = {"data": directory / "gtx", "out": directory / "run", "samples": sample_count, **_RUN_OPTIONS}
    return Workload(lambda: gtx_eval.run("demo", **options), arguments.split())


def _prepare_report(directory: Path, sample_count: int) -> Workload:
    _prepare_run(directory, sample_count).call()
    return Workload(lambda: write_report([directory / "run"], directory / "report"), ["report", "run"])


def _prepare_export(directory: Path, sample_count: int) -> Workload:
    _prepare_run(directory, sample_count).call()
    return Workload(lambda: gtx_eval.load_run(directory / "run").export_maps(directory / "maps"), ["export", "run"])


def _prepare_leaderboard(directory: Path, entry_count: int) -> Workload:
    (result,) = (
        result for result in read_reference_results(gtx_eval.list_suites()["gtx-v1"]) if result.method.name == "grad"
    )
    for index in range(entry_count):
        method = replace(result.method, name=f"method {index}")
        store_result(replace(result, method=method), directory / "results/gtx-v1")
    call = functools.partial(gtx_eval.write_leaderboard, directory / "results", out=directory / "page")
    return Workload(call, ["leaderboard", "results"])


def _prepare_aupimo(directory: Path, count: int) -> Workload:
    maps = np.random.default_rng(0).random((count, 128, 128), np.float32)
    masks = np.zeros(maps.shape, bool)
    masks[::2, :16, :16] = True
    return Workload(lambda: gtx_eval.score(maps, masks, metrics="aupimo", intervals=True, warn=False))


def _prepare_prompts(directory: Path, count: int) -> Workload:
    prompt = f"Read this: {_TEXT}\nAnswer:"
    offsets = [word.span() for word in re.finditer(r"\S+", prompt)]
    maps = np.random.default_rng(0).random((count, len(offsets)))
    references = {"offsets": [offsets] * count, "contexts": [_TEXT] * count, "prompts": [prompt] * count}
    return Workload(lambda: gtx_eval.score(maps, [[{"start": 2, "end": 6}]] * count, **references, warn=False))


def _make_linear_problem(count: int) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    return torch.nn.Linear(100, 1), torch.rand(count, 100)


def _prepare_deletion_gap(directory: Path, count: int) -> Workload:
    model, inputs = _make_linear_problem(count)
    return Workload(lambda: gtx_eval.deletion_gap(model, inputs, inputs))


def _prepare_model_gain(directory: Path, count: int) -> Workload:
    def explain(model: torch.nn.Module, inputs: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return torch.autograd.grad(model(inputs).sum(), inputs)[0]

    model, inputs = _make_linear_problem(count)
    return Workload(lambda: gtx_eval.model_gain(explain, model, inputs, 0, inputs > 0.9))


def _prepare_comprehensiveness(directory: Path, count: int) -> Workload:
    def classify(texts: Sequence[Sequence[str]]) -> list[list[float]]:
        return [[0.0, float(text.count("good"))] for text in texts]

    texts = [_TEXT.split()] * count
    maps = np.random.default_rng(0).random((count, len(texts[0])))
    return Workload(lambda: gtx_eval.comprehensiveness(classify, texts, maps))


def _make_image_feature(suffix: str, format_annotation: Callable[[str], str]) -> Feature:
    return Feature(
        "images", 200, functools.partial(_prepare_images, suffix=suffix, format_annotation=format_annotation)
    )


FEATURES: Mapping[str, Feature] = {
    "add series": Feature("rows", 30_000, _prepare_series),
    "add images, YOLO": _make_image_feature(".txt", lambda name: "0 0.3 0.3 0.2 0.2"),
    "add images, VOC": _make_image_feature(".xml", _format_voc),
    "add images, LabelMe": _make_image_feature(".json", _format_labelme),
    "add text, doccano": Feature("texts", 3000, _prepare_texts),
    "add grids": Feature("patches", 2000, _prepare_grids),
    "verify": Feature("rows", 30_000, _prepare_verification),
    "load the publisher's splits": Feature("rows", 30_000, _prepare_source_splits),
    "run": Feature("samples", 64, _prepare_run),
    "report": Feature("samples", 64, _prepare_report),
    "export": Feature("samples", 64, _prepare_export),
    "leaderboard": Feature("submitted results", 5, _prepare_leaderboard),
    "aupimo with intervals": Feature("maps", 100, _prepare_aupimo),
    "score with prompts": Feature("texts", 1000, _prepare_prompts),
    "deletion_gap": Feature("samples", 500, _prepare_deletion_gap),
    "model_gain": Feature("samples", 5000, _prepare_model_gain),
    "comprehensiveness": Feature("texts", 300, _prepare_comprehensiveness),
}
