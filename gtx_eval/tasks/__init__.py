"""What connects a modality's data to models and explainers.

`base` defines the interfaces, which each modality implements in a module of its name. `<modality>_models` declares its
models with the records of `support`, and `registry` lists the modalities.
"""

from gtx_eval.tasks.base import (
    FeatureMap,
    FloatArray,
    GroundTruth,
    Indices,
    InputConfig,
    ModelAdapter,
    PreparedSplit,
    Preprocessor,
    SampleSet,
    get_device,
)
from gtx_eval.tasks.grid import WeightedSums, compute_cell_weights
from gtx_eval.tasks.registry import MODALITY_ADAPTERS, get_modality_adapter
from gtx_eval.tasks.sampling import select_evenly_by_class, select_evenly_spaced, split_into_batches
from gtx_eval.tasks.support import (
    BenchmarkSupport,
    ModalityAdapter,
    ModelChoice,
    ModelFreeMethod,
    ModelOptions,
    ModelPredictions,
    ModelSpec,
    Objective,
    Preset,
    ShiftSupport,
    TrainingConfig,
)

__all__ = [
    "MODALITY_ADAPTERS",
    "BenchmarkSupport",
    "FeatureMap",
    "FloatArray",
    "GroundTruth",
    "Indices",
    "InputConfig",
    "ModalityAdapter",
    "ModelAdapter",
    "ModelChoice",
    "ModelFreeMethod",
    "ModelOptions",
    "ModelPredictions",
    "ModelSpec",
    "Objective",
    "PreparedSplit",
    "Preprocessor",
    "Preset",
    "SampleSet",
    "ShiftSupport",
    "TrainingConfig",
    "WeightedSums",
    "compute_cell_weights",
    "get_device",
    "get_modality_adapter",
    "select_evenly_by_class",
    "select_evenly_spaced",
    "split_into_batches",
]
