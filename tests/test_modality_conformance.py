"""Every modality passes through every layer: encoder, storage, loader, plot, adapter, pipeline and report."""

import io

import numpy as np
import pytest
import torch
from datasets import load_dataset
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

import conversion
import gtx_eval
import hub_datasets
from conversion.add import add_grids, add_images, add_series, add_text
from gtx_eval.tasks import MODALITY_ADAPTERS, get_modality_adapter
from hub_datasets.modalities import MODALITIES
from hub_datasets.storage.verification import verify_configs
from tests.small_configs import make_graphs

DOMAINS = np.array(["a", "b", "c"]).repeat(20)
LABELS = np.arange(60) % 2
SHARED_SIZES = {"train_steps": 2, "judged": 8, "samples": 2, "window": 4, "image_size": 32, "progress": False}


def build_linear_model(input_shape):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(int(np.prod(input_shape)), 2))


def write_series(directory):
    rows = np.arange(600)
    masks = np.column_stack([rows % 20 > 14, rows < 0])
    readings = np.random.default_rng(0).normal(size=masks.shape) + 9 * masks
    options = {"domain": DOMAINS.repeat(10), "group": rows // 20, "out": directory}
    add_series("own", readings, label=masks.any(1), masks=masks, **options)
    return "lstm"


def write_images(directory):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 32, 32, 3), np.uint8)
    masks = np.broadcast_to(np.arange(32) < 9, (60, 32, 32))
    add_images("own", pixels, LABELS, masks, domain=DOMAINS, task="classification", out=directory)
    return build_linear_model


def write_texts(directory):
    texts = [f"pump {index} {'leaks' if label else 'works'}" for index, label in enumerate(LABELS)]
    spans = [[(len(text) - 5, len(text))] if label else [] for text, label in zip(texts, LABELS, strict=True)]
    add_text("own", texts, LABELS, spans, out=directory)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "pump", "leaks", "works"]
    config = BertConfig(
        vocab_size=len(words), hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    model_directory = directory.parent / "model"
    BertForSequenceClassification(config).save_pretrained(model_directory)
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(model_directory)
    return str(model_directory)


def write_graphs(directory):
    conversion.build(make_graphs("own", count=60), directory)
    return "gnn"


def write_grids(directory):
    patches = np.random.default_rng(0).normal(size=(60, 2, 4, 4))
    add_grids("own", patches, patches[:, 0], domain=DOMAINS, out=directory)
    return lambda: torch.nn.Sequential(torch.nn.Conv2d(2, 1, 1), torch.nn.Flatten(1, 2))


WRITERS = {
    "series": write_series,
    "image": write_images,
    "text": write_texts,
    "graph": write_graphs,
    "grid": write_grids,
}


def test_every_registry_lists_the_same_modalities():
    assert set(MODALITIES) == set(MODALITY_ADAPTERS) == set(WRITERS)


@pytest.mark.parametrize("modality", MODALITIES)
def test_modality_passes_through_every_layer(modality, tmp_path):
    directory = tmp_path / "gtx"
    model = WRITERS[modality](directory)
    assert verify_configs(directory) == {"own": []}
    assert "x" in load_dataset(str(directory), "own", split="train").with_format("torch")[0]

    loader_options = {"series": {"window_size": 4}, "text": {"tokenizer_or_name": model}}.get(modality, {})
    assert next(iter(hub_datasets.get_data_bundle("own", directory, **loader_options)["train_dataloader"]))

    image_file = io.BytesIO()
    gtx_eval.plots.plot_row(modality, hub_datasets.load("own", directory)["train"][0]).savefig(image_file, format="png")
    assert image_file.getvalue().startswith(b"\x89PNG")

    adapter = get_modality_adapter(modality)
    results = []
    if adapter.benchmark:
        results.append(
            gtx_eval.run("own", data=directory, out=tmp_path / "run", models=model, methods="grad", **SHARED_SIZES)
        )
    if adapter.shift:
        options = {"algorithms": "erm", "held_out": "a", "inserted": 2, "pairs": 2, **SHARED_SIZES}
        results.append(
            gtx_eval.shift("own", data=directory, out=tmp_path / "shift", model=model, methods="grad", **options)
        )
    assert results
    for result in results:
        assert not result.failures
        assert "grad" in set(result.results["method"])
        assert "grad" in (result.folder / "report.html").read_text()
