"""A trained model with the samples of one distribution, which is what the metrics of `gtx shift` are computed from."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gtx_eval.bench.sampling import sample_for_explanation
from gtx_eval.bench.settings import get_attribution_budget
from gtx_eval.bench.training.algorithms import compute_output_weights
from gtx_eval.explain import Explanation, MethodChoice, Problem, attribute, to_built_in_method
from gtx_eval.results.settings import ShiftSettings
from gtx_eval.tasks import (
    FloatArray,
    Indices,
    ModelAdapter,
    PreparedSplit,
    SampleSet,
    ShiftSupport,
    WeightedSums,
    get_device,
)


@dataclass(frozen=True, kw_only=True)
class EvaluationContext:
    """One model on one distribution.

    Attributes:
        adapter: The model with the samples of this distribution.
        validation_split: The in-distribution samples, from which DEC takes its partners.
        settings: The study's settings. Their seed is the same for all algorithms and repeats, which are therefore
            measured on the same samples and resamples.
        support: The modality's entry.
        reference: The known importance of each channel or sensor. Empty if there is none.
    """

    adapter: ModelAdapter
    validation_split: PreparedSplit
    settings: ShiftSettings
    support: ShiftSupport
    reference: Sequence[float]

    @property
    def samples(self) -> SampleSet:
        """The samples of this distribution."""
        split: PreparedSplit = self.adapter.split
        return split.samples

    @property
    def is_regression(self) -> bool:
        """Whether the model predicts values instead of classes."""
        return self.samples.manifest.config.task == "regression"

    @functools.cached_property
    def template_problem(self) -> Problem:
        """The problem of the first sample, whose baseline, groups and layer apply to all."""
        return self.adapter.make_problems(np.array([0]), center_logits=False)[0]

    def sample_indices(self, count: int) -> Indices:
        """Sample what is explained. A smaller `count` gives a prefix."""
        return sample_for_explanation(self.samples, count, self.settings.seed)

    def get_groups(self, indices: Indices) -> NDArray[np.object_]:
        """Return the samples' groups."""
        groups: NDArray[np.object_] = self.samples.table["group"].iloc[indices].to_numpy()
        return groups

    def get_inputs(self, indices: Indices, split: PreparedSplit | None = None) -> Tensor:
        """Return model inputs on the model's device, by default of this distribution."""
        return (split or self.adapter.split).inputs(indices).to(get_device(self.adapter.model))

    def get_explained_outputs(self, indices: Indices, split: PreparedSplit | None = None) -> Tensor:
        """Return the output that DRE explains in training: the true class, or weights that average the valid cells."""
        targets = (split or self.adapter.split).get_training_targets(indices)
        if self.is_regression:
            targets = compute_output_weights(targets, self.samples.n_classes)
        return targets.to(get_device(self.adapter.model))

    def attribute(self, method: MethodChoice, inputs: Tensor, explained_outputs: Tensor) -> Explanation:
        """Apply a method to any inputs of this modality, with targets from `get_explained_outputs`."""
        baselines = self.template_problem.baselines.expand_as(inputs).contiguous()
        problem = replace(self.template_problem, inputs=inputs, baselines=baselines, target=explained_outputs)
        if self.is_regression:
            model = WeightedSums(self.adapter.model, explained_outputs)
            problem = replace(problem, model=model, target=torch.arange(len(inputs), device=inputs.device))
        explanation = attribute(method, problem, get_attribution_budget(self.settings))
        if explanation.attributions.dim() == inputs.dim() - 1:
            # A user's method may leave out the channel or time axis.
            return replace(explanation, attributions=explanation.attributions[:, None])
        return explanation

    def rank_features(self, attributions: Tensor, method: MethodChoice) -> Tensor:
        """Return the scores by which features are inserted: signed for an additive method, and otherwise magnitudes."""
        built_in_method = to_built_in_method(method)
        is_additive = built_in_method is not None and built_in_method.definition.is_additive
        scores = attributions if is_additive else attributions.abs()
        return scores.sum(1, keepdim=True) if self.support.has_pixel_maps else scores


@dataclass(frozen=True, kw_only=True)
class AttributionBatch:
    """One method's attributions of consecutive drawn samples.

    Attributes:
        method: The method.
        positions: The samples' positions in the draw.
        indices: Their indices in the distribution's samples.
        attributions: The method's result, on the CPU.
        maps: Its magnitudes, with one value per feature.
    """

    method: MethodChoice
    positions: Indices
    indices: Indices
    attributions: Tensor
    maps: Sequence[FloatArray]
