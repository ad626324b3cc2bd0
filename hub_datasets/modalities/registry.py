"""The registry of modalities."""

from hub_datasets.catalog import ModalityName
from hub_datasets.errors import InvalidInputError
from hub_datasets.modalities import graph, grid, image, series, text
from hub_datasets.modalities.base import Modality

MODALITIES: dict[ModalityName, Modality] = {
    "series": series.MODALITY,
    "image": image.MODALITY,
    "text": text.MODALITY,
    "graph": graph.MODALITY,
    "grid": grid.MODALITY,
}


def get_modality(name: ModalityName) -> Modality:
    """Return the storage record of the modality called `name`."""
    if name not in MODALITIES:
        raise InvalidInputError(f"`modality` must be one of {', '.join(MODALITIES)}, got {name!r}")
    return MODALITIES[name]
