"""How each modality is stored: its columns, validation and card text.

NumPy and PyArrow are imported lazily, since `gtx pull` needs only the card text.
"""

from hub_datasets.modalities.base import Modality
from hub_datasets.modalities.registry import MODALITIES, get_modality
from hub_datasets.modalities.schema import build_schema, count_rows, has_inputs, require_inputs

__all__ = ["MODALITIES", "Modality", "build_schema", "count_rows", "get_modality", "has_inputs", "require_inputs"]
