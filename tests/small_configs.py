"""Tiny generated sources and configs, shared by the tests of conversion and loading."""

import json

import numpy as np
import pyarrow as pa
from PIL import Image

from conversion import Chunk, Parsed
from hub_datasets import Config
from hub_datasets.storage.loading import read_shard
from hub_datasets.storage.store import open_store


def make_series(
    name="plant", seed=0, rows=9_000, attacks=(1_000, 2_500, 4_000, 5_500, 7_000), chunk_rows=9_000, x=None
):
    """Make a series of three sensors at 1 Hz. Each attack lasts 20 rows, and the last one's mask is unknown."""
    x = np.random.default_rng(seed).normal(size=(rows, 3)) if x is None else x
    y = np.zeros(rows, int)
    mask = np.zeros(x.shape, bool)
    event = np.full(rows, None)
    for index, start in enumerate(attacks):
        y[start : start + 20] = 1
        event[start : start + 20] = f"A{index}"
        mask[start : start + 20, index % 3] = start != attacks[-1]
    times = np.datetime64("2020-01-01", "s") + np.arange(rows).astype("timedelta64[s]")
    slices = [slice(start, start + chunk_rows) for start in range(0, rows, chunk_rows)]
    chunks = [
        Chunk(
            x[part],
            y[part],
            domain="site",
            source_split="all",
            explanation=mask[part],
            timestamp=times[part],
            event=event[part],
        )
        for part in slices
    ]
    return Parsed(Config(name, "series", "detection"), chunks, feature_names=list("abcdefgh"[: x.shape[1]]))


def write_mvtec(directory, category="bottle", good=6, defective=4, mode="RGB", side=24):
    """Write one MVTec category. Each mask has 12 pixels."""
    rng = np.random.default_rng(0)
    mask = np.zeros((side, side), np.uint8)
    mask[2:5, 4:8] = 255

    def save_image(path, image):
        (directory / category / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(directory / category / path)

    for part, count in (("train/good", good), ("test/crack", defective)):
        for index in range(count):
            pixels = rng.integers(0, 256, (side, side, 3), np.uint8)
            save_image(f"{part}/{index:03d}.png", Image.fromarray(pixels).convert(mode))
    for index in range(defective):
        save_image(f"ground_truth/crack/{index:03d}_mask.png", Image.fromarray(mask))
    return directory


def make_squad_article(title, context, *questions):
    """Make a SQuAD article. A question is (id, [(answer text, start), ...])."""
    entries = [
        {
            "id": name,
            "question": "Which?",
            "answers": [{"text": text, "answer_start": start} for text, start in answers],
        }
        for name, answers in questions
    ]
    return {"title": title, "paragraphs": [{"context": context, "qas": entries}]}


def write_squad(path, *articles):
    path.write_text(json.dumps({"data": articles}))
    return path


def make_graphs(name="graphs", count=12):
    """Make path graphs of 1 to 4 nodes. Odd ones are positive, with a mask on their first and last node."""
    samples = []
    for index in range(count):
        nodes = np.arange(index % 4 + 1)
        edges = np.array([nodes[:-1], nodes[1:]])
        x = {"node_features": np.c_[nodes, nodes * 0 + index], "edge_index": edges, "edge_features": edges.T + 0.5}
        mask = np.isin(nodes, nodes[[0, -1]]) & bool(index % 2)
        samples.append({"id": f"g{index}", "x": x, "y": index % 2, "explanation": mask})
    return Parsed(Config(name, "graph", "detection"), samples, feature_names=["position", "graph"])


def read_stored_rows(root, name):
    """Read a config's shards into one table, sorted by id and with a `split` column."""
    store = open_store(root)
    tables = [
        table.append_column("split", pa.repeat(shard.split, len(table)))
        for shard in store.read_manifest(name).shards
        for table in read_shard(store, shard)
    ]
    return pa.concat_tables(tables).sort_by("id")


def snapshot_directory(directory):
    """Map the relative path of each file under `directory` to its content."""
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
