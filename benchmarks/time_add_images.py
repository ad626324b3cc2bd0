"""`gtx add images` and `gtx add text` on simulated data, beside scripts that use `datasets`."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.converting import run_gtx, run_python
from benchmarks.measure import BenchmarkResult
from hub_datasets import read_manifest

_WIDTH = 640
_HEIGHT = 480
_DISTINCT_IMAGE_COUNT = 50

# The same job: check that each photo decodes, make each mask binary, and write three splits with embedded images.
_IMAGE_PEER = """
import io, sys, numpy as np, datasets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from PIL import Image
source, out = map(Path, sys.argv[1:])
def make_row(path):
    content = path.read_bytes()
    photo = Image.open(io.BytesIO(content))
    photo.load()
    file = io.BytesIO()
    mask = np.asarray(Image.open(source / "masks" / f"{path.stem}.png")) > 0
    assert mask.shape == photo.size[::-1]
    Image.fromarray(mask * np.uint8(255)).save(file, "PNG", compress_level=1)
    return {"x": {"bytes": content}, "y": int(mask.any()), "explanation": {"bytes": file.getvalue()}}
def iter_rows(paths):
    with ThreadPoolExecutor(4) as executor:
        for start in range(0, len(paths), 64):
            yield from executor.map(make_row, paths[start : start + 64])
datasets.disable_progress_bars()
features = datasets.Features(x=datasets.Image(), y=datasets.Value("int64"), explanation=datasets.Image())
paths = sorted((source / "images").iterdir())
for name, part in zip(("train", "validation", "test"), np.split(paths, [len(paths) * 7 // 10, len(paths) * 8 // 10])):
    split = datasets.Dataset.from_generator(iter_rows, features, str(out), gen_kwargs={"paths": tuple(part)})
    split.to_parquet(out / f"{name}.parquet")
"""

_TEXT_PEER = """
import sys, datasets, pandas as pd
from pathlib import Path
source, out = map(Path, sys.argv[1:])
def make_row(text, spans):
    assert all(0 <= start < end <= len(text) for start, end in spans)
    return {"question": "", "context": text}, [{"start": start, "end": end} for start, end in sorted(spans)]
datasets.disable_progress_bars()
frame = pd.read_json(source, lines=True)
x, explanation = zip(*map(make_row, frame.text, frame.spans))
rows = datasets.Dataset.from_dict({"x": x, "explanation": explanation, "y": frame.label}).class_encode_column("y")
for name, split in rows.train_test_split(0.2, seed=0, stratify_by_column="y").items():
    split.to_parquet(out / f"{name}.parquet")
"""


def _write_images(directory: Path, image_count: int) -> None:
    """Write photos with masks, of which every second is empty. To save disk space, most files are hard links."""
    generator = np.random.default_rng(0)
    (directory / "images").mkdir(parents=True)
    (directory / "masks").mkdir()
    for index in range(image_count):
        image_path = directory / f"images/{index}.jpg"
        mask_path = directory / f"masks/{index}.png"
        if index >= _DISTINCT_IMAGE_COUNT:
            for path in (image_path, mask_path):
                os.link(path.with_stem(str(index % _DISTINCT_IMAGE_COUNT)), path)
            continue
        pixels = generator.integers(0, 256, (60, 80, 3), np.uint8)
        Image.fromarray(pixels).resize((_WIDTH, _HEIGHT)).save(image_path, quality=85)
        mask = Image.new("L", (_WIDTH, _HEIGHT))
        ImageDraw.Draw(mask).circle(generator.integers(100, 380, 2).tolist(), 60, fill=255 if index % 2 else 0)
        mask.save(mask_path)


def _write_texts(path: Path, text_count: int) -> None:
    """Write texts of 80 words of 5 characters, each with two spans of 3 words."""
    generator = np.random.default_rng(0)
    words = np.array([f"w{index:04d}" for index in range(5_000)])
    with path.open("w") as file:
        for index in range(text_count):
            spans = [[6 * word_index, 6 * word_index + 17] for word_index in (index % 30, 40 + index % 30)]
            text = " ".join(generator.choice(words, 80).tolist())
            print(json.dumps({"text": text, "label": "abc"[index % 3], "spans": spans}), file=file)


def _measure_add_images(temporary_directory: Path, image_count: int, *, with_peer: bool) -> BenchmarkResult:
    source = temporary_directory / "photos"
    _write_images(source, image_count)
    megabytes = sum(path.stat().st_size for path in (source / "images").iterdir()) / 2**20
    seconds, peak_mb = run_gtx(["add", "images", "own", "--source", source], temporary_directory)
    total = read_manifest("own", temporary_directory / "gtx").total
    if (total.rows, total.positives) != (image_count, image_count // 2):
        raise AssertionError(f"expected {image_count} rows, half of them positive, got {total}")

    note = f"simulated; the files hold {megabytes:,.0f} MB"
    peer_seconds = None
    if with_peer:
        peer_directory = temporary_directory / "peer"
        peer_seconds, peer_peak_mb = run_python(["-c", _IMAGE_PEER, source, peer_directory], peer_directory)
        note += f"; the peer peaks at {peer_peak_mb:,.0f} MB"
    shutil.rmtree(source)
    return BenchmarkResult(
        f"gtx add images, {image_count:,} photos of {_WIDTH}x{_HEIGHT} with masks",
        seconds,
        peer="datasets" if with_peer else "",
        peer_seconds=peer_seconds,
        peak_mb=peak_mb,
        note=note,
    )


def _measure_add_text(temporary_directory: Path, text_count: int) -> BenchmarkResult:
    source = temporary_directory / "texts.jsonl"
    _write_texts(source, text_count)
    seconds, peak_mb = run_gtx(["add", "text", "own", "--source", source], temporary_directory)
    total = read_manifest("own", temporary_directory / "gtx").total
    if total.marked != 34 * text_count:
        raise AssertionError(f"expected {34 * text_count} marked characters, got {total}")

    peer_directory = temporary_directory / "peer"
    peer_seconds, peer_peak_mb = run_python(["-c", _TEXT_PEER, source, peer_directory], peer_directory)
    return BenchmarkResult(
        f"gtx add text, {text_count:,} texts of 80 words",
        seconds,
        peer="datasets",
        peer_seconds=peer_seconds,
        peak_mb=peak_mb,
        note=f"simulated; the peer peaks at {peer_peak_mb:,.0f} MB",
    )


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    yield _measure_add_images(temporary_directory, 1_000, with_peer=True)
    yield _measure_add_images(temporary_directory, 10_000, with_peer=False)
    yield _measure_add_text(temporary_directory, 10_000)
    yield _measure_add_text(temporary_directory, 100_000)
