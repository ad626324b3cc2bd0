"""Every modality works with the torch format of `datasets`, and series with torch's default collation."""

from dataclasses import replace
from datetime import datetime

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

from conversion import Parsed, build, convert
from hub_datasets import Config
from hub_datasets.modalities.series import encode_metadata
from tests.small_configs import make_graphs, make_series

SERIES_NAMES = ("timed", "timed_raw", "untimed", "one_sensor")
OTHER_NAMES = ("images", "texts", "graphs", "demo_grids")


def make_annotated_series(name, sensor_count=3, **chunk_fields):
    x = np.random.default_rng(0).normal(size=(700, 3))
    x[3] = np.nan
    parsed = make_series(name, rows=700, attacks=(5, 240, 480), x=x)
    (chunk,) = parsed.samples
    chunk = replace(chunk, x=x[:, :sensor_count], explanation=chunk.explanation[:, :sensor_count], **chunk_fields)
    return replace(parsed, samples=[chunk], feature_names=parsed.feature_names[:sensor_count])


def make_classification_config(name, modality, inputs, mask):
    samples = [
        {"id": str(index), "x": x, "y": index % 2, "explanation": mask if index % 3 else None}
        for index, x in enumerate(inputs)
    ]
    return Parsed(Config(name, modality, "classification"), samples, class_names=["a", "b"])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("torch_format")
    image_paths = []
    for index, mode in enumerate(["RGB", "L", "RGBA", "P", "1", "I;16"] * 2):
        image_paths.append(directory / f"{index}.png")
        Image.new(mode, (4, 4), index).save(image_paths[-1])
    texts = [{"question": "", "context": f"text {index}"} for index in range(12)]
    graph_config = make_graphs()
    graph_config.samples[1]["explanation"] = None
    for parsed in (
        make_annotated_series("timed"),
        make_annotated_series("untimed", timestamp=None, event=None, source_split=None),
        make_annotated_series("one_sensor", sensor_count=1),
        make_classification_config("images", "image", image_paths, np.eye(4, dtype=bool)),
        make_classification_config("texts", "text", texts, [(0, 4)]),
        graph_config,
    ):
        build(parsed, directory / "gtx")
    build(make_annotated_series("timed"), directory / "gtx", raw=True)
    convert("demo_grids", out=directory / "gtx")
    return str(directory / "gtx")


@pytest.mark.parametrize("name", [*SERIES_NAMES, *OTHER_NAMES])
def test_torch_format_returns_rows_and_batches_with_null_for_unknown_masks(root, name):
    unknown_count = 0
    for split in datasets.load_dataset(root, name).values():
        dataset = split.with_format("torch")
        annotated = np.array(split["annotated"][:])
        unknown_count += np.count_nonzero(~annotated)
        indices = [int(annotated.argmax()), int(annotated.argmin()), 0]
        for index in indices:
            assert isinstance(dataset[index]["y"], torch.Tensor)
            assert (dataset[index]["explanation"] is not None) == annotated[index]
        first_row = indices[0] if name == "graphs" else indices[1]  # see the expected failure below
        for key in (slice(first_row, None), indices):
            assert [mask is not None for mask in dataset[key]["explanation"]] == annotated[key].tolist()
    assert unknown_count > 0


@pytest.mark.xfail(raises=AttributeError, reason="https://github.com/huggingface/datasets/pull/8432")
@pytest.mark.parametrize("name", ["timed", "graphs"])
def test_torch_format_returns_batch_that_starts_with_unknown_mask(root, name):
    dataset = datasets.load_dataset(root, name, split="all").with_format("torch")
    annotated = dataset["annotated"][:].tolist()
    batch = dataset[[annotated.index(False), annotated.index(True)]]
    assert [mask is None for mask in batch["explanation"]] == [True, False]


@pytest.mark.parametrize("name", SERIES_NAMES)
def test_default_dataloader_collates_annotated_series_rows(root, name):
    dataset = datasets.load_dataset(root, name, split="all").filter(bool, input_columns="annotated")
    batches = list(DataLoader(dataset.with_format("torch"), batch_size=64))
    expected = dataset[:]
    for column in ("x", "y", "explanation"):
        np.testing.assert_array_equal(torch.cat([batch[column] for batch in batches]), expected[column])
    for column in ("id", "timestamp", "event", "source_split"):
        assert [value for batch in batches for value in batch[column]] == expected[column]


def test_default_dataloader_raises_on_unknown_mask(root):
    dataset = datasets.load_dataset(root, "timed", split="all").with_format("torch")
    with pytest.raises(TypeError, match="NoneType"):
        list(DataLoader(dataset, batch_size=64))


@given(st.lists(st.none() | st.datetimes() | st.datetimes().map(lambda time: time.replace(microsecond=0))))
def test_encode_metadata_formats_timestamps_as_python_does(times):
    nulls = pa.nulls(len(times), pa.string())
    table = pa.table({"timestamp": pa.array(times, pa.timestamp("us")), "event": nulls, "source_split": nulls})
    texts = encode_metadata(table)["timestamp"].to_pylist()
    assert texts == [str(time or "") for time in times]
    assert [datetime.fromisoformat(text) if text else None for text in texts] == times
