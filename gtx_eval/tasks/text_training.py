"""Fitting text models: the objectives of fine-tuning, and the linear probe."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from gtx_eval.models.inference import use_fast_linear_layers
from gtx_eval.models.text_probe import ProbeClassifier
from gtx_eval.tasks.base import FloatArray, Indices
from gtx_eval.tasks.classifier import make_balanced_objective
from gtx_eval.tasks.linear_probe import L2_PENALTIES, fit_linear_head
from gtx_eval.tasks.sampling import select_evenly_by_class
from gtx_eval.tasks.support import Objective, TrainingConfig
from gtx_eval.tasks.text import TextSplit
from gtx_eval.tasks.text_samples import TextSamples, iterate_length_batches

_VALIDATION_BATCH_COUNT = 8
_MAX_PROBE_TRAINING_TEXTS = 10_000
_MAX_PROBE_VALIDATION_TEXTS = 2_000


def _compute_span_loss(model: nn.Module, split: TextSplit, window_indices: Indices) -> Tensor:
    """Compute the cross-entropy of the answers' first and last tokens, ignoring padding."""
    outputs = split.adapt_model(model).run_windows(window_indices)
    windows = [split.samples.get_window(window_index) for window_index in window_indices]
    logits = torch.stack([outputs["start_logits"], outputs["end_logits"]], dim=2)
    lengths = torch.tensor([len(window.input_ids) for window in windows], device=logits.device)
    is_padding = torch.arange(logits.shape[1], device=logits.device) >= lengths[:, None]
    targets = torch.tensor([(window.start, window.end) for window in windows], device=logits.device)
    return nn.functional.cross_entropy(logits.masked_fill(is_padding[..., None], -torch.inf), targets)


def _compute_window_probabilities(samples: TextSamples) -> FloatArray:
    """Give the windows with an answer at least half of the probability: in a contract they are one in a hundred."""
    has_answer = samples.windows.vectors["answer_start"] >= 0
    answer_count = int(has_answer.sum())
    answer_weight = max(1, (len(has_answer) - answer_count) / max(1, answer_count))
    weights = np.where(has_answer, answer_weight, 1)
    probabilities: FloatArray = weights / weights.sum()
    return probabilities


def _make_span_objective(
    model: nn.Module, train: TextSplit, validation: TextSplit, config: TrainingConfig, rng: np.random.Generator
) -> Objective:
    probabilities = _compute_window_probabilities(train.samples)
    validation_batches = rng.choice(
        len(validation.samples.windows),
        (_VALIDATION_BATCH_COUNT, config.batch_size),
        p=_compute_window_probabilities(validation.samples),
    )

    def compute_training_loss() -> Tensor:
        return _compute_span_loss(model, train, rng.choice(len(probabilities), config.batch_size, p=probabilities))

    def compute_validation_loss() -> float:
        return float(np.mean([float(_compute_span_loss(model, validation, batch)) for batch in validation_batches]))

    return Objective(compute_training_loss, compute_validation_loss)


def make_objective(
    model: nn.Module, train: TextSplit, validation: TextSplit, config: TrainingConfig, rng: np.random.Generator
) -> Objective:
    """Create the task's objective, after checking that the trained model could be explained."""
    train.adapt_model(model.eval()).check_embedding_inputs()
    if train.samples.is_answering_task:
        return _make_span_objective(model, train, validation, config, rng)
    return make_balanced_objective(model, train, validation, config, rng)


def fit_probe(model: nn.Module, train: TextSplit, validation: TextSplit | None) -> None:
    """Fit the head of a `ProbeClassifier`, after one pass of its backbone over the texts."""
    assert isinstance(model, ProbeClassifier)
    train.adapt_model(model).check_embedding_inputs()
    with use_fast_linear_layers(model.network):
        features, labels = _compute_probe_features(model, train, _MAX_PROBE_TRAINING_TEXTS)
        validation_data = None
        if validation is not None:
            validation_data = _compute_probe_features(model, validation, _MAX_PROBE_VALIDATION_TEXTS)
    # A pair has four times the features, so it skips the smallest penalty, at which the solver is slowest.
    penalties = L2_PENALTIES[:-1] if model.is_pair else L2_PENALTIES
    head = fit_linear_head(features, labels, train.samples.n_classes, validation_data, l2_penalties=penalties)
    model.head.load_state_dict(head.state_dict())


@torch.no_grad()
def _compute_probe_features(model: ProbeClassifier, split: TextSplit, max_count: int) -> tuple[Tensor, Tensor]:
    """Return the features and labels of up to `max_count` texts. A long text has the mean over its windows."""
    samples = split.samples
    indices = np.arange(len(split.table))
    if len(indices) > max_count:
        indices = select_evenly_by_class(samples, max_count)
    windows_by_sample = [samples.get_window_indices(index) for index in indices.tolist()]
    window_counts = torch.tensor([len(windows) for windows in windows_by_sample])
    window_indices = np.fromiter(itertools.chain(*windows_by_sample), np.intp)
    owners = torch.arange(len(indices)).repeat_interleave(window_counts)
    vectors = samples.windows.vectors
    lengths = (vectors["context_stop"] - vectors["context_start"])[window_indices]

    adapter = split.adapt_model(model)
    totals = torch.zeros(len(indices), model.head.in_features)
    for positions in iterate_length_batches(lengths.tolist(), adapter.device):
        windows = [samples.get_window(window_index) for window_index in window_indices[positions]]
        totals.index_add_(0, owners[positions], model.compute_features(**adapter.make_inputs(windows)).cpu())
    return totals / window_counts[:, None], split.get_training_targets(indices)
