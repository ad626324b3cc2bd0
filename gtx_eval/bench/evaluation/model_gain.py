"""`model_gain` for a user's own model, outside a run."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import torch
lazy from torch import Tensor, nn

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.arguments import to_finite_tensor, to_tensor
from gtx_eval.explain.faithfulness.arguments import expand_target
from gtx_eval.explain.faithfulness.randomization import describe_invalid_randomization, randomize_weights
from gtx_eval.scoring.alignment import score
from gtx_eval.scoring.options import Channels, Level, Match, Normalize, Pool, Sign
from gtx_eval.scoring.types import Covers, MasksLike, SamplesLike, TokenizerOutput
lazy from gtx_eval.bench.execution.isolation import use_seed
lazy from gtx_eval.explain.inference import use_eval_mode
lazy from hub_datasets.errors import InvalidInputError

_METRIC = "sample_average_precision"


def model_gain(
    explain: Callable[[nn.Module, Tensor, Tensor], Tensor | ArrayLike],
    model: nn.Module,
    inputs: Tensor,
    target: Tensor | int,
    masks: MasksLike,
    *,
    seed: int = 0,
    sign: Sign = "abs",
    channels: Channels = "sum",
    channel_axis: int | None = None,
    normalize: Normalize | None = None,
    level: Level = "feature",
    pool: Pool = "max",
    sensor_axis: int = -1,
    match: Match = "best",
    covers: Covers | None = None,
    encoding: TokenizerOutput | None = None,
    offsets: SamplesLike | None = None,
    contexts: SamplesLike | None = None,
    prompts: SamplesLike | None = None,
    valid: SamplesLike | None = None,
    alternatives: SamplesLike | None = None,
    groups: SamplesLike | None = None,
    ids: SamplesLike | None = None,
    events: SamplesLike | None = None,
) -> NDArray[np.float64]:
    """Compute how much of a method's average precision is lost when the model's weights are randomized.

    The keywords from `sign` to `events` are those of `score`.

    Args:
        explain: The method, a function `(model, inputs, target)` that returns one map per input. It is called once with
            `model` and once with the result of `randomize_weights`, both times with the same random numbers.
        model: The trained model, which is not modified. It maps `inputs` to a tensor.
        inputs: A batch of samples.
        target: The index of the explained output, for all samples or for each.
        masks: The ground truth, as for `score`. The method never sees it.
        seed: The seed of the weights, and of the global generators while the method runs.

    Returns:
        One value in [-1, 1] per scored sample, or NaN if its mask is empty. A map that ignores the model gets 0.

    Raises:
        InvalidInputError: If `inputs` is not finite, `model` is not a module, or its randomized output is unchanged,
            constant or not finite.
        ScoringError: If the maps do not fit the masks.

    Example:
        >>> model = torch.nn.Linear(3, 2)
        >>> model_gain(lambda model, inputs, target: inputs, model, torch.tensor([[1.0, 5, 2]]), 0, [[0, 1, 0]])
        array([0.])
    """
    require_torch("model_gain")
    inputs = to_finite_tensor(inputs, "`inputs`")
    targets = expand_target(target, inputs)
    random_model = randomize_weights(model, inputs, seed=seed)

    def compute_maps(network: nn.Module) -> Tensor:
        with use_seed(seed), use_eval_mode(network):
            return to_tensor(explain(network, inputs.clone().requires_grad_(inputs.is_floating_point()), targets))

    def compute_precisions(maps: Tensor) -> NDArray[np.float64]:
        scores = score(
            maps,
            masks,
            metrics=_METRIC,
            sign=sign,
            channels=channels,
            channel_axis=channel_axis,
            normalize=normalize,
            level=level,
            pool=pool,
            sensor_axis=sensor_axis,
            match=match,
            covers=covers,
            encoding=encoding,
            offsets=offsets,
            contexts=contexts,
            prompts=prompts,
            valid=valid,
            alternatives=alternatives,
            groups=groups,
            ids=ids,
            events=events,
        )
        return np.asarray(scores.samples[_METRIC], np.float64)

    with use_eval_mode(model), torch.no_grad():
        reason = describe_invalid_randomization(
            model(inputs.clone()), random_model(inputs.clone()), random_model(torch.zeros_like(inputs))
        )
    if reason:
        raise InvalidInputError(f"`model` has no model gain: {reason}.")
    precisions = compute_precisions(compute_maps(model))
    random_maps = compute_maps(random_model)
    is_finite = random_maps.isfinite().reshape(len(random_maps), -1).all(1)
    return precisions - compute_precisions(random_maps.index_fill(0, (~is_finite).nonzero()[:, 0], 0))
