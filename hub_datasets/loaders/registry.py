"""The registry of loaders."""

from hub_datasets.catalog import ModalityName
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders import graph, grid, image, series, text
from hub_datasets.loaders.base import Loader

LOADERS: dict[ModalityName, Loader] = {
    "series": series.LOADER,
    "image": image.LOADER,
    "text": text.LOADER,
    "graph": graph.LOADER,
    "grid": grid.LOADER,
}


def get_loader(modality: ModalityName) -> Loader:
    """Return the loader record of `modality`."""
    if modality not in LOADERS:
        raise InvalidInputError(f"there is no loader for the modality {modality!r}: use hub_datasets.load")
    return LOADERS[modality]
