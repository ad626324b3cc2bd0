"""The modalities that the benchmark supports."""

from collections.abc import Mapping

from gtx_eval.tasks.graph_models import GRAPH_ADAPTER
from gtx_eval.tasks.grid_models import GRID_ADAPTER
from gtx_eval.tasks.image_models import IMAGE_ADAPTER
from gtx_eval.tasks.series_models import SERIES_ADAPTER
from gtx_eval.tasks.support import ModalityAdapter
from gtx_eval.tasks.text_models import TEXT_ADAPTER
from hub_datasets.errors import InvalidInputError

MODALITY_ADAPTERS: Mapping[str, ModalityAdapter] = {
    "series": SERIES_ADAPTER,
    "image": IMAGE_ADAPTER,
    "text": TEXT_ADAPTER,
    "graph": GRAPH_ADAPTER,
    "grid": GRID_ADAPTER,
}


def get_modality_adapter(modality: str) -> ModalityAdapter:
    """Return the adapter of a modality, or raise `InvalidInputError` if it has none."""
    if modality not in MODALITY_ADAPTERS:
        raise InvalidInputError(f"modality must be one of {', '.join(MODALITY_ADAPTERS)}, got {modality!r}")
    return MODALITY_ADAPTERS[modality]
