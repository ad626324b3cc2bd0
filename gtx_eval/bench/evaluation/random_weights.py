"""The random weights of a job's model."""

from contextlib import AbstractContextManager
from weakref import WeakKeyDictionary

import numpy as np

from gtx_eval.explain.faithfulness.randomization import RandomWeights
from gtx_eval.tasks import ModelAdapter, select_evenly_spaced

_CALIBRATION_SAMPLE_COUNT = 8

# An adapter serves one checkpoint, and therefore one seed.
_WEIGHTS_BY_ADAPTER: WeakKeyDictionary[ModelAdapter, RandomWeights] = WeakKeyDictionary()


def use_random_weights(adapter: ModelAdapter, seed: int) -> AbstractContextManager[None]:
    """Give the adapter's model random weights within the returned context. They are drawn once for each adapter.

    Create problems outside the context, so that the trained model determines their explained outputs.
    """
    if adapter not in _WEIGHTS_BY_ADAPTER:
        weights = RandomWeights(adapter.model, seed)
        if weights.needs_calibration:
            indices = select_evenly_spaced(np.arange(len(adapter.split.table)), _CALIBRATION_SAMPLE_COUNT)
            problem = adapter.make_problems(indices)[0]
            weights.calibrate(lambda: problem.model(problem.inputs, *problem.forward_args))
        _WEIGHTS_BY_ADAPTER[adapter] = weights
    return _WEIGHTS_BY_ADAPTER[adapter].activate()
