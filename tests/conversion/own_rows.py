"""Reading back what a conversion stored, without `datasets`."""

import io

import numpy as np
import pyarrow.parquet as pq
from PIL import Image


def read_rows_by_id(manifest, directory):
    rows = [
        row | {"split": shard.split}
        for shard in manifest.shards
        for row in pq.read_table(directory / shard.path).to_pylist()
    ]
    return {row["id"]: row for row in sorted(rows, key=lambda row: row["id"])}


def decode_pixels(cell):
    return np.asarray(Image.open(io.BytesIO(cell["bytes"])))


def decode_mask(row):
    return row["explanation"] and decode_pixels(row["explanation"]) > 0


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path
