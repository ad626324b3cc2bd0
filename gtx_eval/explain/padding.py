"""Conversion between a padded batch and its unpadded samples."""

import itertools
from dataclasses import replace

import torch
from torch import Tensor, nn

from gtx_eval.explain.problem import Problem
from gtx_eval.explain.tensors import repeat_sample
lazy from hub_datasets.errors import InvalidInputError

# Padding of this fraction of a full batch costs a CPU about as much as the fixed cost of another pass.
_MAX_PADDING_FRACTION = 0.1


class _SingleSampleModel(nn.Module):
    """Evaluates unpadded variants of one sample, by restoring that sample's padding and forward arguments."""

    def __init__(self, sample: Problem) -> None:
        super().__init__()
        self.network = sample.model
        self.training = False
        self._sample = sample
        self._padded_mask = None if sample.valid_mask is None or sample.valid_mask.all() else sample.valid_mask

    def forward(self, inputs: Tensor) -> Tensor:
        count = len(inputs)
        if self._padded_mask is not None:
            padded = repeat_sample(self._sample.inputs, count)
            inputs = padded.index_put((repeat_sample(self._padded_mask, count),), inputs.flatten(0, 1))
        forward_args = [repeat_sample(argument, count) for argument in self._sample.forward_args]
        outputs: Tensor = self.network(inputs, *forward_args)
        return outputs


def compute_batch_sizes(problem: Problem, sample_indices: Tensor) -> list[int]:
    """Divide variants of the samples at `sample_indices` into consecutive batches of at most `problem.batch_size`.

    On a CPU, a batch that can be cropped ends before its padding would cost more than another pass.
    """
    can_crop = problem.padded_axes is not None and len(problem.inputs) > 1
    if problem.valid_mask is None or not can_crop or not problem.inputs.is_cpu:
        return [len(batch) for batch in sample_indices.split(problem.batch_size)]
    sample_lengths = problem.valid_mask.sum(1)
    max_padding = _MAX_PADDING_FRACTION * problem.batch_size * float(sample_lengths.float().mean())
    batch_sizes = [0]
    max_length = 0
    total_length = 0
    for length, run in itertools.groupby(sample_lengths[sample_indices].tolist()):
        remaining_count = len(list(run))
        while remaining_count:
            count = min(remaining_count, problem.batch_size - batch_sizes[-1])
            max_length = max(max_length, length)
            total_length += count * length
            if count and (batch_sizes[-1] + count) * max_length - total_length <= max_padding:
                batch_sizes[-1] += count
                remaining_count -= count
            else:
                batch_sizes.append(0)
                max_length = 0
                total_length = 0
    return batch_sizes


def crop_forward_args(problem: Problem, length: int) -> tuple[Tensor, ...]:
    """Return views of the forward arguments with `length` positions along their `padded_axes`."""
    assert problem.padded_axes is not None
    return tuple(
        argument[tuple(slice(length if axis in axes else None) for axis in range(argument.dim()))]
        for argument, axes in zip(problem.forward_args, problem.padded_axes, strict=True)
    )


def crop_padding(problem: Problem) -> Problem:
    """Remove the positions that are padding in every sample, if `problem.padded_axes` allows it."""
    if problem.valid_mask is None or problem.padded_axes is None:
        return problem
    length = int(problem.valid_mask.sum(1).max())
    return replace(
        _select_positions(problem, slice(length)),
        forward_args=crop_forward_args(problem, length),
        valid_mask=problem.valid_mask[:, :length],
    )


def _select_positions(problem: Problem, positions: slice | Tensor) -> Problem:
    feature_mask = problem.feature_mask
    return replace(
        problem,
        inputs=problem.inputs[:, positions],
        baselines=problem.baselines[:, positions],
        feature_mask=feature_mask[:, positions] if feature_mask.shape[1] > 1 else feature_mask,
        input_ids=None if problem.input_ids is None else problem.input_ids[:, positions],
    )


def extract_sample(problem: Problem, index: int) -> Problem:
    """Return the problem of one sample, without padding and with a model that takes only the inputs."""
    sample = crop_padding(problem.select_samples([index]))
    extracted = replace(sample, model=_SingleSampleModel(sample), forward_args=(), valid_mask=None, padded_axes=None)
    return extracted if sample.valid_mask is None else _select_positions(extracted, sample.valid_mask[0])


def restore_padding(attribution: Tensor, is_valid: Tensor) -> Tensor:
    """Insert zeros into axis 1 of one sample's attribution, at the positions where `is_valid` is false."""
    valid_count = int(is_valid.sum())
    if attribution.shape[:2] != (1, valid_count):
        raise InvalidInputError(
            f"The attribution's shape must start with (1, {valid_count}), got {tuple(attribution.shape)}."
        )
    padded = attribution.new_zeros(1, len(is_valid), *attribution.shape[2:])
    padded[:, is_valid.to(padded.device)] = attribution
    return padded


def zero_padding(attributions: Tensor, valid_mask: Tensor | None) -> Tensor:
    """Return `attributions` with 0 at the padded positions."""
    if valid_mask is None:
        return attributions
    is_valid = valid_mask.reshape(*valid_mask.shape, *[1] * (attributions.dim() - 2))
    return torch.where(is_valid.to(attributions.device), attributions, 0)
