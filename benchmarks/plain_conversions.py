"""Plain scripts that write the main columns of `gtx convert`, without validation, checksums, splits or versioning.

Usage: python plain_conversions.py CONFIG SOURCE OUTPUT_PATH
"""

import csv
import json
import re
import sys
from collections import Counter
from itertools import compress
from pathlib import Path

lazy import datasets
lazy import numpy as np
lazy import pandas as pd
lazy from PIL import Image


def _convert_smd_with_pandas(source: Path, output_path: Path) -> None:
    frames = []
    for path in sorted(source.glob("t*/machine-*")):
        machine = path.name.split(".")[0]
        split = path.parent.name
        if split == "test_label":
            continue
        x = pd.read_csv(path, header=None)
        x = ((x - x.min()) / (x.max() - x.min()).replace(0, 1)).to_numpy(np.float32)
        y = np.zeros(len(x), int)
        mask = np.zeros(x.shape, bool)
        if split == "test":
            y = pd.read_csv(source / "test_label" / f"{machine}.txt", header=None)[0]
            for line in (source / "interpretation_label" / f"{machine}.txt").read_text().split():
                span, features = line.split(":")
                mask[slice(*map(int, span.split("-"))), [int(number) - 1 for number in features.split(",")]] = True
        ids = f"{machine}/{split}/" + pd.RangeIndex(len(x)).astype(str)
        frames.append(pd.DataFrame({"x": list(x), "y": y, "explanation": list(mask), "id": ids, "domain": machine}))
    pd.concat(frames).to_parquet(output_path)


def _convert_mvtec_with_datasets(source: Path, output_path: Path) -> None:
    samples = []
    for path in sorted(source.glob("*/t*/*/*.png")):
        mask_path = path.parents[2] / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
        is_normal = path.parent.name == "good"
        explanation = Image.new("L", Image.open(path).size) if is_normal else {"bytes": mask_path.read_bytes()}
        samples.append({"x": {"bytes": path.read_bytes()}, "y": int(not is_normal), "explanation": explanation})
    _write_images(samples, output_path)


def _convert_ksdd_with_datasets(source: Path, output_path: Path) -> None:
    samples = []
    for path in sorted(source.glob("*/*.jpg")):
        mask = Image.open(path.with_name(f"{path.stem}_label.bmp")).convert("L")
        samples.append({"x": {"bytes": path.read_bytes()}, "y": int(mask.getbbox() is not None), "explanation": mask})
    _write_images(samples, output_path)


def _convert_oxford_pets_with_datasets(source: Path, output_path: Path) -> None:
    samples = []
    for split in ("trainval", "test"):
        for line in (source / f"annotations/{split}.txt").read_text().splitlines():
            name, class_id, _, _ = line.split()
            mask = Image.open(source / f"annotations/trimaps/{name}.png").point(lambda value: 255 * (value == 1))
            image = {"bytes": (source / f"images/{name}.jpg").read_bytes()}
            samples.append({"x": image, "y": int(class_id) - 1, "explanation": mask})
    _write_images(samples, output_path)


def _write_images(samples: list[dict[str, object]], output_path: Path) -> None:
    features = datasets.Features(x=datasets.Image(), y=datasets.Value("int64"), explanation=datasets.Image())
    datasets.Dataset.from_list(samples, features).to_parquet(output_path)


def _convert_squad_with_datasets(source: Path, output_path: Path) -> None:
    samples = []
    for path in source.glob("*v1.1.json"):
        for article in json.loads(path.read_bytes())["data"]:
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    spans = dict.fromkeys(
                        (answer["answer_start"], answer["answer_start"] + len(answer["text"]))
                        for answer in entry["answers"]
                    )
                    explanation, *alternatives = ([{"start": start, "end": end}] for start, end in spans)
                    x = {"question": entry["question"], "context": paragraph["context"]}
                    row = {"x": x, "y": 1, "explanation": explanation, "alternatives": alternatives}
                    samples.append(row | {"id": entry["id"], "group": article["title"]})
    datasets.Dataset.from_list(samples).to_parquet(output_path)


def _convert_hatexplain_with_datasets(source: Path, output_path: Path) -> None:
    posts = json.loads((source / "Data/dataset.json").read_bytes())
    samples = []
    for split, post_ids in json.loads((source / "Data/post_id_divisions.json").read_bytes()).items():
        for post_id in post_ids:
            post = posts[post_id]
            ((label, _),) = Counter(annotator["label"] for annotator in post["annotators"]).most_common(1)
            columns = _make_rationale_columns(" ".join(post["post_tokens"]), post["rationales"])
            samples.append(columns | {"y": label, "id": post_id, "source_split": split})
    datasets.Dataset.from_list(samples).to_parquet(output_path)


def _convert_esnli_with_datasets(source: Path, output_path: Path) -> None:
    samples = []
    for split in ("dev", "test"):
        with (source / f"dataset/esnli_{split}.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                texts = [f"{row[f'Sentence1_marked_{index}']} {row[f'Sentence2_marked_{index}']}" for index in "123"]
                rationales = [[word.startswith("*") for word in text.split()] for text in texts]
                columns = _make_rationale_columns(f"{row['Sentence1']}\n{row['Sentence2']}", rationales)
                samples.append(columns | {"y": row["gold_label"], "id": row["pairID"], "source_split": split})
    datasets.Dataset.from_list(samples).to_parquet(output_path)


def _make_rationale_columns(context: str, rationales: list[list[bool]]) -> dict[str, object]:
    spans = [{"start": match.start(), "end": match.end()} for match in re.finditer(r"\S+", context)]
    majority = [2 * sum(votes) >= len(rationales) for votes in zip(*rationales, strict=False)]
    explanation, *alternatives = (list(compress(spans, marks)) for marks in (majority, *rationales))
    return {"x": {"question": "", "context": context}, "explanation": explanation, "alternatives": alternatives}


# The library and the function of each config's script.
SCRIPTS = {
    "smd": ("pandas", _convert_smd_with_pandas),
    "mvtec": ("datasets", _convert_mvtec_with_datasets),
    "ksdd": ("datasets", _convert_ksdd_with_datasets),
    "oxford_pets": ("datasets", _convert_oxford_pets_with_datasets),
    "squad": ("datasets", _convert_squad_with_datasets),
    "hatexplain": ("datasets", _convert_hatexplain_with_datasets),
    "esnli": ("datasets", _convert_esnli_with_datasets),
}

if __name__ == "__main__":
    _, convert_source = SCRIPTS[sys.argv[1]]
    convert_source(Path(sys.argv[2]), Path(sys.argv[3]))
