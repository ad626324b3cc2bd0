"""Time the paper's four methods per sample, against Captum on one sample at a time. Requires GTX_RAW_DIR.

Both implementations take the same steps, so their gradient attributions must agree. For LIME and SHAP, Captum gets the
same number of model calls on its own coalitions; `benchmarks.shapley_accuracy` compares the accuracy.
Captum uses its defaults: it batches the steps of one path, and evaluates perturbations one at a time.
A GPU is used if one is available.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from captum.attr import IntegratedGradients, KernelShap, Lime, Saliency
from torch import Tensor, nn
from transformers import PreTrainedModel

import gtx_eval
from benchmarks.explain_workloads import prepare_workload
from benchmarks.measure import BenchmarkResult
from gtx_eval.bench.execution.isolation import use_reproducible_kernels
from gtx_eval.explain import METHODS, AttributionBudget, Explanation, Problem, use_eval_mode
from gtx_eval.explain.coalitions import get_call_limits
from gtx_eval.models.inference import use_fast_linear_layers
from gtx_eval.models.resnet import ResNetClassifier
from gtx_eval.models.transformer import SpanScore
from gtx_eval.tasks.classifier import CenteredLogits

# The sizes and methods of the paper.
_PADDED_TOKEN_COUNT = 384
_IMAGE_SIZE = 256
_PAPER_METHODS = ("grad", "intg", "lime", "shap")

_DETERMINISTIC_METHODS = ("grad", "intg")
_MAX_RELATIVE_DIFFERENCE = 0.02
_BUDGET = AttributionBudget(perturbations=1)  # LIME and SHAP stop after their first fit


@dataclass(frozen=True, kw_only=True)
class _Case:
    """A model and its data. `target_speedup` applies to the total duration of `_PAPER_METHODS`."""

    config_name: str
    model_name: str
    sample_count: int
    target_speedup: float


_CASES = (
    _Case(config_name="smd", model_name="lstm", sample_count=32, target_speedup=4),
    _Case(config_name="mvtec_bottle", model_name="resnet", sample_count=4, target_speedup=1.5),
    _Case(config_name="squad", model_name="roberta", sample_count=1, target_speedup=2.5),
)


@dataclass(frozen=True, kw_only=True)
class _Workload:
    """The same samples and weights, with GTX's optimised model and with an unoptimised one for Captum."""

    gtx_model: nn.Module
    gtx_problems: Sequence[Problem]
    captum_problems: Sequence[Problem]


@dataclass(frozen=True, kw_only=True)
class _Timing:
    """One method's duration, and the flattened attributions of all samples."""

    seconds_per_sample: float
    attributions: Tensor


class _PaddedSpanScore(nn.Module):
    """The score of an answer span, computed on embeddings that are padded to `_PADDED_TOKEN_COUNT` tokens."""

    def __init__(self, network: PreTrainedModel, first_token: int, last_token: int) -> None:
        super().__init__()
        self.network = network
        self.first_token = first_token
        self.last_token = last_token

    def forward(self, embeddings: Tensor) -> Tensor:
        batch_size, token_count, _ = embeddings.shape
        is_token = torch.arange(_PADDED_TOKEN_COUNT, device=embeddings.device) < token_count
        padded = nn.functional.pad(embeddings, (0, 0, 0, _PADDED_TOKEN_COUNT - token_count))
        outputs = self.network(inputs_embeds=padded, attention_mask=is_token.expand(batch_size, -1))
        return (outputs.start_logits[:, self.first_token] + outputs.end_logits[:, self.last_token])[:, None]


class _UnfusedResNet(nn.Module):
    """A classifier as transformers runs it: with separate batch normalisation, in the channels-first layout."""

    def __init__(self, network: ResNetClassifier) -> None:
        super().__init__()
        self.layers = nn.Sequential(network.backbone.stem, *network.backbone.stages)
        self.layers.to(memory_format=torch.contiguous_format)
        self.head = network.head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.layers(images).mean((2, 3)))


def _make_captum_model(network: nn.Module, problem: Problem) -> nn.Module:
    """Wrap `network` so that it computes the outputs of `problem.model` without GTX's optimisations."""
    if isinstance(problem.model, SpanScore):
        return _PaddedSpanScore(network, problem.model.first, problem.model.last)
    if isinstance(network, ResNetClassifier):
        return CenteredLogits(_UnfusedResNet(network))
    return CenteredLogits(network)


def _prepare_workload(case: _Case, dataset_directory: Path) -> _Workload:
    workload = prepare_workload(
        case.config_name, case.model_name, dataset_directory, sample_count=case.sample_count, image_size=_IMAGE_SIZE
    )
    problems = workload.problems
    network = workload.runner.build_model().eval().to(workload.runner.spec.device)
    return _Workload(
        gtx_model=workload.model,
        gtx_problems=problems,
        captum_problems=[replace(problem, model=_make_captum_model(network, problem)) for problem in problems],
    )


def _attribute_with_gtx(method: str, problem: Problem) -> Tensor:
    result = METHODS[method].explain(problem, _BUDGET)
    return result.attributions if isinstance(result, Explanation) else result


def _attribute_with_captum(method: str, problem: Problem) -> Tensor:
    _, max_calls = get_call_limits(int(problem.feature_mask.max()) + 1, _BUDGET.perturbations)
    attributions = []
    for sample in problem.iterate_batches(1):
        target = int(sample.target)
        if method == "grad":
            attribution = Saliency(sample.model).attribute(sample.inputs.clone().requires_grad_(), target, abs=False)
        elif method == "intg":
            attribution = IntegratedGradients(sample.model).attribute(
                sample.inputs, sample.baselines, target, n_steps=_BUDGET.steps
            )
        else:
            explainer = Lime(sample.model) if method == "lime" else KernelShap(sample.model)
            attribution = explainer.attribute(
                sample.inputs, sample.baselines, target, feature_mask=sample.feature_mask, n_samples=max_calls
            )
        attributions.append(attribution)
    return torch.cat(attributions)


def _time_method(attribute: Callable[[Problem], Tensor], problems: Sequence[Problem]) -> _Timing:
    torch.manual_seed(0)
    start = time.perf_counter()
    attributions = []
    for problem in problems:
        with use_eval_mode(problem.model):
            attributions.append(attribute(problem).detach().flatten().cpu())
    seconds = time.perf_counter() - start
    sample_count = sum(len(problem.inputs) for problem in problems)
    return _Timing(seconds_per_sample=seconds / sample_count, attributions=torch.cat(attributions))


def _time_methods(
    attribute: Callable[[str, Problem], Tensor], methods: Sequence[str], problems: Sequence[Problem]
) -> dict[str, _Timing]:
    with use_reproducible_kernels(torch.get_num_threads()):
        _time_method(partial(attribute, "intg"), problems[:1])  # warm-up
        return {method: _time_method(partial(attribute, method), problems) for method in methods}


def _compare_timings(
    case: _Case, gtx_timings: Mapping[str, _Timing], captum_timings: Mapping[str, _Timing]
) -> Iterator[BenchmarkResult]:
    for method in _PAPER_METHODS:
        workload_name = f"{case.model_name}, {method}"
        note = ""
        if method in _DETERMINISTIC_METHODS:
            expected = captum_timings[method].attributions
            difference = float((gtx_timings[method].attributions - expected).norm() / expected.norm())
            assert difference < _MAX_RELATIVE_DIFFERENCE, f"{workload_name}: attributions differ by {difference:.1%}"
            note = f"differ by {difference:.0e}"
        yield BenchmarkResult(
            workload_name,
            gtx_timings[method].seconds_per_sample,
            peer="Captum",
            peer_seconds=captum_timings[method].seconds_per_sample,
            note=note,
        )
    yield BenchmarkResult(
        f"{case.model_name}, total of the four methods",
        sum(gtx_timings[method].seconds_per_sample for method in _PAPER_METHODS),
        peer="Captum",
        peer_seconds=sum(captum_timings[method].seconds_per_sample for method in _PAPER_METHODS),
        target=case.target_speedup,
    )
    yield BenchmarkResult(
        f"{case.model_name}, contrast",
        gtx_timings["contrast"].seconds_per_sample,
        peer="GTX's intg",
        peer_seconds=gtx_timings["intg"].seconds_per_sample,
        target=0.5,
    )


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Time each method on a series, an image and a text model."""
    workloads = {case: _prepare_workload(case, temporary_directory / "gtx") for case in _CASES}
    # Captum runs first, because `tune_process` would also speed it up.
    captum_timings = {
        case: _time_methods(_attribute_with_captum, _PAPER_METHODS, workload.captum_problems)
        for case, workload in workloads.items()
    }
    gtx_eval.tune_process()
    for case, workload in workloads.items():
        with use_fast_linear_layers(workload.gtx_model):
            gtx_timings = _time_methods(_attribute_with_gtx, (*_PAPER_METHODS, "contrast"), workload.gtx_problems)
        yield from _compare_timings(case, gtx_timings, captum_timings[case])
