import io

import numpy as np
import pytest
from PIL import Image

import conversion
from conversion import Parsed
from hub_datasets import Config
from hub_datasets.storage.duplicates import describe_duplicates
from hub_datasets.storage.store import open_store


def make_text_input(value):
    return {"question": "", "context": f"text {value}"}


def make_image_input(value):
    file = io.BytesIO()
    Image.fromarray(np.full((4, 4), value, np.uint8)).save(file, "PNG")
    return file.getvalue()


def build_config(directory, modality, values):
    make_input = {"text": make_text_input, "image": make_image_input}[modality]
    splits = ["train", "train", "validation", "test", "test"]
    samples = [
        {"id": f"row{index}", "x": make_input(value), "y": 0, "explanation": None, "split": split}
        for index, (value, split) in enumerate(zip(values, splits, strict=True))
    ]
    return conversion.build(
        Parsed(Config("own", modality, "classification"), samples, class_names=["a", "b"]), directory
    )


@pytest.mark.parametrize("modality", ["text", "image"])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 0, 1, 2, 2], []),
        ([0, 1, 2, 1, 1], ["2 of the test rows duplicate an input of train, such as row3 and row1"]),
    ],
)
def test_describe_duplicates_reports_only_copies_across_splits(tmp_path, modality, values, expected):
    manifest = build_config(tmp_path, modality, values)
    assert describe_duplicates(open_store(tmp_path), manifest) == expected


def test_cli_verify_reports_duplicates(gtx, tmp_path):
    build_config(tmp_path, "text", [0, 1, 0, 2, 3])
    process = gtx("verify", "--data", tmp_path)
    assert process.stdout == "own: 1 of the validation rows duplicate an input of train, such as row2 and row0\n"
    assert process.returncode == 0
