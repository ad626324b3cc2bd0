"""Time attribution methods on graphs and series against Captum, and models against their bare passes.

Requires GTX_RAW_DIR. Captum explains the same trained model in the same process, and durations are per sample.

- Gradient methods on graphs: Captum explains one graph at a time, and the deterministic results must agree.
- Occlusion: Captum's `FeatureAblation` runs at its best `perturbations_per_eval`, on series also with all samples in
  one call. The results must agree.
- LIME and SHAP: Captum fits the same surrogate at its best `perturbations_per_eval`. An error is the distance between
  two independent runs. Captum gets as many calls as match GTX's error, which falls with their square root.
- Throughput: `intg` against as many bare forward and backward passes, in batches of the same size. The suite
  `text` has the text models.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from captum._utils.models.linear_model import SkLearnRidge
from captum.attr import (
    FeatureAblation,
    GradientShap,
    InputXGradient,
    IntegratedGradients,
    KernelShap,
    Lime,
    NoiseTunnel,
    Saliency,
)
from torch import Tensor

import gtx_eval
from benchmarks.explain_workloads import Workload, make_bare_batches, prepare_workload
from benchmarks.measure import BenchmarkResult, measure_interleaved, measure_min_seconds
from benchmarks.model_time import Timing, measure_model_time
from gtx_eval.bench.execution.isolation import use_reproducible_kernels
from gtx_eval.explain import AttributionBudget, Problem, attribute, use_eval_mode
from gtx_eval.explain.batching import call_with_batch_size
from gtx_eval.explain.padding import extract_sample
from gtx_eval.models.inference import use_fast_linear_layers

type _Explainer = Callable[[Problem], Tensor]

_BUDGET = AttributionBudget(perturbations=1)  # LIME and SHAP stop after their first fit
_MAX_RELATIVE_DIFFERENCE = 1e-3
_PERTURBATIONS_PER_EVAL = (16, 64, 256)
# The range of Captum's calls as a multiple of GTX's. The upper limit bounds the suite's duration, and favours Captum.
_MIN_CALL_RATIO = 0.5
_MAX_CALL_RATIO = 4
_SURROGATE_SAMPLE_COUNTS = {"gnn": 6, "forecaster": 3, "lr": 3, "lstm": 1}

_CAPTUM_GRADIENT_METHODS: dict[str, _Explainer] = {
    "grad": lambda sample: Saliency(sample.model).attribute(sample.inputs.requires_grad_(), 1, abs=False),
    "input_x_gradient": lambda sample: InputXGradient(sample.model).attribute(sample.inputs.requires_grad_(), 1),
    "intg": lambda sample: IntegratedGradients(sample.model).attribute(
        sample.inputs, sample.baselines, 1, n_steps=_BUDGET.steps
    ),
    "smoothgrad": lambda sample: NoiseTunnel(Saliency(sample.model)).attribute(
        sample.inputs.requires_grad_(), nt_samples=_BUDGET.steps, stdevs=0.15, target=1, abs=False
    ),
    "gradient_shap": lambda sample: GradientShap(sample.model).attribute(
        sample.inputs, sample.baselines, _BUDGET.steps, stdevs=0.1, target=1
    ),
}
_STOCHASTIC_METHODS = ("smoothgrad", "gradient_shap")


def _explain_all(explain: _Explainer, problems: Sequence[Problem]) -> Tensor:
    """Return the flattened attributions of `problems`, without padding, on the CPU."""
    results = []
    for problem in problems:
        with use_eval_mode(problem.model):
            attributions = explain(problem).detach()
        results.append((attributions if problem.valid_mask is None else attributions[problem.valid_mask]).flatten())
    return torch.cat(results).cpu()


def _make_timer(explain: _Explainer, problems: Sequence[Problem]) -> Callable[[], Timing]:
    def measure_time_per_sample() -> Timing:
        timing = measure_model_time(lambda: _explain_all(explain, problems), [problem.model for problem in problems])
        return replace(timing, seconds=timing.seconds / sum(len(problem.inputs) for problem in problems))

    return measure_time_per_sample


def _make_peer_timer(explain: _Explainer, problems: Sequence[Problem]) -> Callable[[], Timing]:
    """Return a timer that adds no hooks to the model."""
    sample_count = sum(len(problem.inputs) for problem in problems)
    return lambda: Timing(measure_min_seconds(lambda: _explain_all(explain, problems), 1) / sample_count)


def _explain_with_gtx(method: str, problem: Problem) -> Tensor:
    return attribute(method, problem, _BUDGET).attributions


def _split_samples(problems: Sequence[Problem]) -> list[Problem]:
    return [extract_sample(problem, index) for problem in problems for index in range(len(problem.inputs))]


def _compute_distance(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def _check_agreement(actual: Tensor, expected: Tensor) -> str:
    difference = _compute_distance(actual, expected)
    assert difference < _MAX_RELATIVE_DIFFERENCE, f"the attributions differ from Captum's by {difference:.1%}"
    return f"differ by {difference:.0e}"


def _time_graph_gradients(problems: Sequence[Problem]) -> Iterator[BenchmarkResult]:
    samples = _split_samples(problems)
    for method, explain_with_captum in _CAPTUM_GRADIENT_METHODS.items():
        explain = partial(_explain_with_gtx, method)
        note = ""
        if method not in _STOCHASTIC_METHODS:
            note = _check_agreement(_explain_all(explain, problems), _explain_all(explain_with_captum, samples))
        timing, captum_timing = measure_interleaved(
            2, _make_timer(explain, problems), _make_peer_timer(explain_with_captum, samples)
        )
        yield timing.compare(f"gnn, {method}", "Captum, one at a time", captum_timing.seconds, target=10, note=note)


def _ablate_with_captum(perturbations_per_eval: int, problem: Problem) -> Tensor:
    return FeatureAblation(problem.model).attribute(
        problem.inputs,
        problem.baselines,
        problem.target,
        feature_mask=problem.feature_mask,
        perturbations_per_eval=max(1, perturbations_per_eval // len(problem.inputs)),
    )


def _time_occlusion(model_name: str, problems: Sequence[Problem]) -> BenchmarkResult:
    explain = partial(_explain_with_gtx, "occlusion")
    samples = _split_samples(problems)
    note = _check_agreement(_explain_all(explain, problems), _explain_all(partial(_ablate_with_captum, 64), samples))
    groupings = [samples] if problems[0].forward_args else [samples, problems]
    captum_timers = [
        _make_peer_timer(partial(_ablate_with_captum, count), grouping)
        for grouping in groupings
        for count in _PERTURBATIONS_PER_EVAL
    ]
    timing, *captum_timings = measure_interleaved(3, _make_timer(explain, problems), *captum_timers)
    return timing.compare(f"{model_name}, occlusion", "Captum", min(captum_timings).seconds, target=3, note=note)


def _compute_lime_similarity(inputs: Tensor, perturbed: Tensor, coalition: Tensor, **options: object) -> float:
    """Apply the kernel of the original LIME, which GTX uses."""
    return math.exp(-8 * (1 - math.sqrt(coalition.float().mean())) ** 2)


def _fit_with_captum(method: str, call_count: int, perturbations_per_eval: int, sample: Problem) -> Tensor:
    explainer = KernelShap(sample.model)
    if method == "lime":
        explainer = Lime(sample.model, SkLearnRidge(alpha=call_count / 5000), _compute_lime_similarity)
    return explainer.attribute(
        sample.inputs,
        sample.baselines,
        sample.target,
        feature_mask=sample.feature_mask,
        n_samples=call_count,
        perturbations_per_eval=perturbations_per_eval,
    )


def _time_surrogate(model_name: str, method: str, samples: Sequence[Problem]) -> BenchmarkResult:
    explain = partial(_explain_with_gtx, method)
    call_count = int(max(attribute(method, sample, _BUDGET).diagnostics["model_calls"] for sample in samples))
    results = [_explain_all(explain, samples) for _ in range(2)]
    captum_results = [_explain_all(partial(_fit_with_captum, method, call_count, 64), samples) for _ in range(2)]
    error, captum_error = (
        max(float((first - second).norm() / results[0].norm()), _MAX_RELATIVE_DIFFERENCE)
        for first, second in (results, captum_results)
    )
    difference = _compute_distance(captum_results[0], results[0])
    assert difference < 3 * (error + captum_error), f"{model_name}, {method}: differs from Captum by {difference:.1%}"
    call_ratio = min(max((captum_error / error) ** 2, _MIN_CALL_RATIO), _MAX_CALL_RATIO)
    best_count = min(
        _PERTURBATIONS_PER_EVAL,
        key=lambda count: _make_peer_timer(partial(_fit_with_captum, method, call_count, count), samples)(),
    )
    explain_with_captum = partial(_fit_with_captum, method, int(call_ratio * call_count), best_count)
    timing, captum_timing = measure_interleaved(
        1, _make_timer(explain, samples), _make_peer_timer(explain_with_captum, samples)
    )
    note = f"at equal calls, errors of {error:.1%} and Captum's {captum_error:.1%}; it gets {call_ratio:.2g}x the calls"
    return timing.compare(f"{model_name}, {method}", "Captum", captum_timing.seconds, target=3, note=note)


def _run_bare_pass(batch: Problem) -> Tensor:
    inputs = batch.inputs.detach().requires_grad_()
    return torch.autograd.grad(batch.model(inputs, *batch.forward_args)[:, -1].sum(), inputs)[0]


def _time_throughput(model_name: str, workload: Workload) -> BenchmarkResult:
    problem = workload.problems[0]
    batches = call_with_batch_size(make_bare_batches, problem)

    def run_bare_passes() -> None:
        with use_eval_mode(problem.model):
            for batch in batches:
                gradients = _run_bare_pass(batch)
        gradients[0].cpu()  # waits for an accelerator

    timers = [
        partial(measure_min_seconds, run, 1)
        for run in (lambda: _explain_all(partial(_explain_with_gtx, "intg"), [problem]), run_bare_passes)
    ]
    with use_fast_linear_layers(workload.model):
        seconds, bare_seconds = (total / len(problem.inputs) for total in measure_interleaved(3, *timers))
    return BenchmarkResult(f"{model_name}, throughput of intg", seconds, "bare passes", bare_seconds, target=0.85)


def _time_against_captum(model_name: str, workload: Workload) -> Iterator[BenchmarkResult]:
    if workload.problems[0].modality == "graph":
        yield from _time_graph_gradients(workload.problems)
    yield _time_occlusion(model_name, workload.problems)
    samples = _split_samples(workload.problems)[: _SURROGATE_SAMPLE_COUNTS[model_name]]
    for method in ("lime", "shap"):
        yield _time_surrogate(model_name, method, samples)


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Compare the methods with Captum on graphs and series, and measure the models' throughput."""
    gtx_eval.tune_process()
    torch.manual_seed(0)
    prepare = partial(prepare_workload, dataset_directory=temporary_directory / "gtx")
    with use_reproducible_kernels(torch.get_num_threads()):
        for config_name, model_name, sample_count, train_steps in [
            ("benzene", "gnn", 128, 150),
            ("smd", "forecaster", 32, 1),
            ("smd", "lr", 32, 100),
            ("smd", "lstm", 4, 20),
        ]:
            workload = prepare(config_name, model_name, sample_count=sample_count, train_steps=train_steps)
            yield from _time_against_captum(model_name, workload)
            yield _time_throughput(model_name, workload)
        for model_name in ("resnet", "fastflow"):
            yield _time_throughput(model_name, prepare("mvtec_bottle", model_name, sample_count=1))
