"""Time the loaders, on a simulated series of HAI's size and on generated 1024-pixel images."""

import io
import json
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.measure import BenchmarkResult, measure_min_seconds
from conversion import Chunk, Parsed, build, convert
from hub_datasets import Config, get_data_bundle, windows

_ROW_COUNT = 1_365_602
_CHUNK_ROW_COUNT = 24_000
_SENSOR_COUNT = 86
_WINDOW_SIZE = 100
_BATCH_SIZE = 32
_IMAGE_COUNT = 92
_IMAGE_SIZE = 1_024
_INPUT_SIZE = 256
_TOKENIZER_NAME = "FacebookAI/roberta-base"

# Prints the seconds from `get_data_bundle` to the first batch, excluding the imports of other libraries.
_REOPEN_SCRIPT = """
import json, sys, time, datasets, torch, hub_datasets.loaders.bundle
options = json.loads(sys.argv[3])
if options:
    from transformers import AutoTokenizer, RobertaTokenizer
start = time.perf_counter()
next(iter(hub_datasets.get_data_bundle(sys.argv[1], sys.argv[2], **options)["train_dataloader"]))
print(time.perf_counter() - start)
"""


class _InMemoryWindows(Dataset):
    """The conventional map-style dataset, over tensors in memory."""

    def __init__(self, train_windows):
        self.x = torch.tensor(train_windows.x)
        self.masks = torch.tensor(train_windows.explanation)
        self.y = torch.tensor(train_windows.labels)
        self.stops = (train_windows.ends + 1).tolist()

    def __len__(self):
        return len(self.stops)

    def __getitem__(self, index):
        row_slice = slice(self.stops[index] - _WINDOW_SIZE, self.stops[index])
        return self.x[row_slice], self.y[index], self.masks[row_slice]


class _SlicedWindows(Dataset):
    """The fastest way to index a `datasets.Dataset`: slices of the required columns, in the torch format."""

    def __init__(self, train_windows):
        self.dataset = train_windows.dataset.select_columns(["x", "y", "explanation"]).with_format("torch")
        self.stops = (train_windows.ends + 1).tolist()

    def __len__(self):
        return len(self.stops)

    def __getitem__(self, index):
        window = self.dataset[self.stops[index] - _WINDOW_SIZE : self.stops[index]]
        return window["x"], window["y"].max(), window["explanation"]


class _UncachedImages(Dataset):
    """A map-style dataset that decodes and resizes an image on every access."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        row = self.dataset[index]
        image = np.array(row["x"].resize((_INPUT_SIZE, _INPUT_SIZE), Image.Resampling.BILINEAR))
        mask = np.array(row["explanation"].resize((_INPUT_SIZE, _INPUT_SIZE), Image.Resampling.BOX))
        return torch.from_numpy(image).permute(2, 0, 1) / 255, row["y"], torch.from_numpy(mask >= 128)[None]


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Yield the measurements of this suite."""
    root = temporary_directory / "gtx"
    yield from _time_series_loader(root)
    yield from _time_image_loader(root)
    if raw_directory := os.environ.get("GTX_RAW_DIR"):
        convert("squad", Path(raw_directory, "squad"), root)
        yield _time_reopening("squad", root, tokenizer_or_name=_TOKENIZER_NAME)


def _time_series_loader(root: Path) -> Iterator[BenchmarkResult]:
    sensor_names = [f"s{index}" for index in range(_SENSOR_COUNT)]
    build(Parsed(Config("plant", "series", "detection"), _generate_chunks(), feature_names=sensor_names), root)
    bundle = get_data_bundle("plant", root, window_size=_WINDOW_SIZE, train_batch_size=_BATCH_SIZE)
    train_windows = windows(bundle["train_dataset"].source, _WINDOW_SIZE, shared=True)

    description = f"a shuffled batch of {_BATCH_SIZE} windows of {_WINDOW_SIZE} x {_SENSOR_COUNT}"
    seconds = _time_batch(bundle["train_dataloader"], 2_000)
    sliced_seconds = _time_batch(DataLoader(_SlicedWindows(train_windows), _BATCH_SIZE, shuffle=True), 30)
    yield BenchmarkResult(description, seconds, "indexing a `datasets.Dataset`", sliced_seconds, target=50)
    in_memory_seconds = _time_batch(DataLoader(_InMemoryWindows(train_windows), _BATCH_SIZE, shuffle=True), 2_000)
    yield BenchmarkResult(description, seconds, "a map-style dataset over tensors", in_memory_seconds, target=2)
    yield _time_reopening("plant", root)

    if sys.platform == "linux":
        loader = get_data_bundle("plant", root, num_workers=2)["train_dataloader"]
        array_megabytes = (train_windows.x.nbytes + train_windows.explanation.nbytes) / 2**20
        yield BenchmarkResult(
            f"{description}, two workers",
            _time_batch(loader, 300),
            peak_mb=_measure_worker_megabytes(loader),
            note=f"each worker's own memory, beside {array_megabytes:.0f} MB of rows",
        )


def _time_image_loader(root: Path) -> Iterator[BenchmarkResult]:
    mask = np.tri(_IMAGE_SIZE, dtype=bool)
    samples = [
        {"id": str(index), "x": _generate_png, "y": index % 2, "explanation": mask if index % 2 else None}
        for index in range(_IMAGE_COUNT)
    ]
    build(Parsed(Config("photos", "image", "detection"), samples), root)
    bundle = get_data_bundle("photos", root, input_size=_INPUT_SIZE, train_batch_size=_BATCH_SIZE)
    uncached_loader = DataLoader(_UncachedImages(bundle["train_dataset"].source), _BATCH_SIZE, shuffle=True)

    description = f"a second epoch of {len(uncached_loader.dataset)} images of {_IMAGE_SIZE} pixels, at {_INPUT_SIZE}"
    seconds = measure_min_seconds(lambda: list(bundle["train_dataloader"]), 2)
    uncached_seconds = measure_min_seconds(lambda: list(uncached_loader), 2)
    yield BenchmarkResult(description, seconds, "decoding and resizing again", uncached_seconds, target=10)
    yield _time_reopening("photos", root)


def _generate_chunks() -> Iterator[Chunk]:
    """Yield random walks, with one attack per chunk."""
    rng = np.random.default_rng(0)
    for start in range(0, _ROW_COUNT, _CHUNK_ROW_COUNT):
        row_count = min(_CHUNK_ROW_COUNT, _ROW_COUNT - start)
        x = rng.standard_normal((row_count, _SENSOR_COUNT), np.float32).cumsum(axis=0)
        mask = np.zeros(x.shape, bool)
        mask[9_000:9_200, rng.integers(_SENSOR_COUNT)] = True
        yield Chunk(x, mask.any(axis=1), "plant", explanation=mask)


def _generate_png() -> bytes:
    buffer = io.BytesIO()
    channels = [Image.effect_noise((256, 256), 20) for _ in "RGB"]
    Image.merge("RGB", channels).resize((_IMAGE_SIZE, _IMAGE_SIZE)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _time_batch(loader: Iterable[object], batch_count: int) -> float:
    """Return the seconds per batch, excluding the first batch, which includes the epoch's shuffle."""
    batches = iter(loader)
    next(batches)
    return measure_min_seconds(lambda: sum(1 for _ in islice(batches, batch_count))) / batch_count


def _time_reopening(name: str, root: Path, **options: str) -> BenchmarkResult:
    """Fill the cache, then time a new process from `get_data_bundle` to the first batch."""
    get_data_bundle(name, root, **options)
    command = [sys.executable, "-c", _REOPEN_SCRIPT, name, str(root), json.dumps(options)]
    seconds = float(subprocess.run(command, capture_output=True, check=True).stdout)
    return BenchmarkResult(f"opening the `{name}` bundle again, to its first batch", seconds, "the limit", 1, target=1)


def _measure_worker_megabytes(loader: DataLoader) -> float:
    """Return the largest private memory of any worker process after 1,000 batches."""
    batches = iter(loader)
    for _ in islice(batches, 1_000):
        pass
    private_kilobytes = []
    for worker in multiprocessing.active_children():
        fields = Path(f"/proc/{worker.pid}/smaps_rollup").read_text().split()
        private_kilobytes.append(int(fields[fields.index("Private_Dirty:") + 1]))
    return max(private_kilobytes) / 1024
