import subprocess
import sys
from typing import get_args

from hub_datasets.catalog import ModalityName
from hub_datasets.loaders.registry import LOADERS
from hub_datasets.modalities import MODALITIES


def test_registries_cover_every_modality_name():
    assert tuple(MODALITIES) == tuple(LOADERS) == get_args(ModalityName)


def test_registries_import_without_heavy_libraries():
    code = "import sys, hub_datasets.loaders.bundle, hub_datasets.modalities; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"datasets", "torch", "transformers"}.intersection(module_names)
