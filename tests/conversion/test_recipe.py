import re
from pathlib import Path

import numpy as np

from conversion import convert
from conversion.sources.registry import READERS
from hub_datasets import CONFIGS
from hub_datasets.storage.verification import verify_configs

RECIPE_PATH = Path(__file__).parents[2] / "docs/add-dataset.md"


def test_add_dataset_recipe_converts_and_verifies(tmp_path, monkeypatch):
    namespace = {}
    for block in re.findall(r"```py\n(.*?)```", RECIPE_PATH.read_text(), re.DOTALL):
        exec(block, namespace)
    monkeypatch.setitem(CONFIGS, "pumps", namespace["CONFIGS"][0])
    monkeypatch.setitem(READERS, "pumps", namespace["read_pumps"])
    faults = np.zeros((20_000, 3), bool)
    faults[1_500::4_000, 1] = True
    for pump in ("left", "right"):
        np.savez(tmp_path / pump, readings=np.random.default_rng(0).random(faults.shape), faults=faults)
    (manifest,) = convert("pumps", tmp_path, tmp_path / "gtx")
    assert manifest.remarks == ["Matches the published counts (rows)."]
    assert manifest.total.marked == 10
    assert verify_configs(tmp_path / "gtx") == {"pumps": []}
