"""Time attribution on text models: against Captum, against a plain loop, and against the bare model.

Requires GTX_RAW_DIR. The peers use torch's default kernels, while GTX runs as in `gtx run`, where a CPU with AVX-512
uses oneDNN for linear layers. A GPU is used if one is available.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from captum.attr import IntegratedGradients, Saliency
from torch import Tensor, nn

import gtx_eval
from benchmarks.explain_workloads import Workload, make_bare_batches, prepare_workload
from benchmarks.measure import BenchmarkResult
from benchmarks.model_time import Timing, measure_model_time
from gtx_eval.bench.execution.isolation import use_reproducible_kernels
from gtx_eval.explain import AttributionBudget, BuiltInMethod, MethodChoice, Problem, attribute, evaluate_coalitions
from gtx_eval.explain.batching import call_with_batch_size
from gtx_eval.explain.padding import extract_sample
from gtx_eval.models.inference import use_fast_linear_layers
from gtx_eval.models.language_model import AnswerLogProbability

_LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_BUDGET = AttributionBudget()
_MAX_RELATIVE_DIFFERENCE = 1e-3
_CONTEXT_CITE_ABLATION_COUNT = 32
# Each pass of the plain loop takes equally long, so this many passes are timed and the total is scaled.
_PLAIN_PASS_COUNT = 4


def _time_call(function: Callable[[], Tensor], *models: nn.Module) -> tuple[Timing, Tensor]:
    results = []
    timing = measure_model_time(lambda: results.append(function().detach().cpu()), models)
    return timing, results[0]


def _time_method(workload: Workload, method: MethodChoice) -> tuple[Timing, Tensor]:
    (problem,) = workload.problems
    with use_fast_linear_layers(workload.model):
        return _time_call(lambda: attribute(method, problem, _BUDGET).attributions, problem.model)


def _check_agreement(actual: Tensor, expected: Tensor) -> str:
    difference = float((actual - expected).norm() / expected.norm())
    assert difference < _MAX_RELATIVE_DIFFERENCE, f"the results differ from the peer's by {difference:.1%}"
    return f"differ by {difference:.0e}"


def _explain_with_captum(method: str, sample: Problem) -> Tensor:
    if method == "grad":
        return Saliency(sample.model).attribute(sample.inputs.requires_grad_(), sample.target, abs=False)[0]
    explainer = IntegratedGradients(sample.model)
    return explainer.attribute(sample.inputs, sample.baselines, sample.target, n_steps=_BUDGET.steps)[0]


def _time_short_texts(model_name: str, method: str, workload: Workload) -> BenchmarkResult:
    (problem,) = workload.problems
    assert problem.valid_mask is not None
    samples = [extract_sample(problem, index) for index in range(len(problem.inputs))]
    # A first call of each implementation initialises its kernels.
    _explain_with_captum("grad", samples[0])
    _time_method(workload, "grad")
    captum_timing, expected = _time_call(lambda: torch.cat([_explain_with_captum(method, text) for text in samples]))
    timing, attributions = _time_method(workload, method)
    note = _check_agreement(attributions[problem.valid_mask.cpu()], expected)
    name = f"{model_name}, {method} of {len(samples)} hatexplain posts"
    return timing.compare(name, "Captum, one at a time", captum_timing.seconds, target=2, note=note)


@torch.no_grad()
def _run_plain_loop(problem: Problem, coalitions: Tensor) -> Tensor:
    """Run the whole prompt and answer once for each coalition, as transformers does by default."""
    model = problem.model
    assert isinstance(model, AnswerLogProbability)
    answer_embeddings = model.network.get_input_embeddings()(model.answer_ids[:, :-1])
    outputs = []
    for keep in coalitions:
        embeddings = torch.where(keep[problem.feature_mask], problem.inputs, problem.baselines)
        logits = model.network(inputs_embeds=torch.cat([embeddings, answer_embeddings], 1), use_cache=False).logits
        log_probabilities = logits[0, embeddings.shape[1] - 1 :].log_softmax(1)
        outputs.append(log_probabilities.gather(1, model.answer_ids.T).sum())
    return torch.stack(outputs)


def _time_ablations(workload: Workload) -> Iterator[BenchmarkResult]:
    (problem,) = workload.problems
    device = problem.inputs.device
    group_count = int(problem.feature_mask.max()) + 1
    leave_one_out = ~torch.eye(group_count, dtype=torch.bool, device=device)
    context_cite = BuiltInMethod("context_cite", {"ablations": _CONTEXT_CITE_ABLATION_COUNT})
    cases: list[tuple[MethodChoice, Tensor]] = [
        ("occlusion", leave_one_out),
        (context_cite, torch.rand(_CONTEXT_CITE_ABLATION_COUNT, group_count, device=device) < 0.5),
    ]
    _run_plain_loop(problem, leave_one_out[:1])
    for method, coalitions in cases:
        timing, _ = _time_method(workload, method)
        subset = coalitions[torch.linspace(1, len(coalitions) - 1, _PLAIN_PASS_COUNT).long()]
        subset_timing, expected = _time_call(partial(_run_plain_loop, problem, subset))
        with use_fast_linear_layers(workload.model):
            actual = torch.cat([evaluate_coalitions(problem, coalition[None]) for coalition in subset]).cpu()
        yield timing.compare(
            f"SmolLM2-135M, {method} of a prompt of {problem.inputs.shape[1]} tokens",
            "a plain loop",
            subset_timing.seconds * len(coalitions) / len(subset),
            target=2,
            note=f"outputs {_check_agreement(actual, expected)}; the loop is scaled from {len(subset)} passes",
        )


def _time_throughput(model_name: str, workload: Workload) -> BenchmarkResult:
    """Compare `intg` with the same number of forward and backward passes, in batches that are prepared in advance."""
    (problem,) = workload.problems
    batches = call_with_batch_size(make_bare_batches, problem)

    def run_bare_pass(batch: Problem) -> Tensor:
        inputs = batch.inputs.detach().requires_grad_()
        return torch.autograd.grad(batch.model(inputs, *batch.forward_args)[:, 0].sum(), inputs)[0][0, 0]

    with use_fast_linear_layers(workload.model):
        run_bare_pass(batches[0])
        bare_timing, _ = _time_call(lambda: torch.stack([run_bare_pass(batch) for batch in batches]))
    timing, _ = _time_method(workload, "intg")
    name = f"{model_name}, throughput of intg"
    return BenchmarkResult(name, timing.seconds, "bare passes", bare_timing.seconds, target=0.85)


def run_suite(temporary_directory: Path) -> Iterator[BenchmarkResult]:
    """Time gradient methods on short texts, ablations on a language model, and each model's throughput."""
    gtx_eval.tune_process()
    torch.manual_seed(0)
    prepare = partial(prepare_workload, dataset_directory=temporary_directory / "gtx")
    with use_reproducible_kernels(torch.get_num_threads()):
        yield _time_short_texts("minilm", "grad", prepare("hatexplain", "minilm", sample_count=32))
        workload = prepare("hatexplain", "minilm", sample_count=8)
        yield _time_short_texts("minilm", "intg", workload)
        yield _time_throughput("minilm", workload)
        yield _time_short_texts("roberta", "grad", prepare("hatexplain", "roberta", sample_count=16))
        workload = prepare("squad", _LANGUAGE_MODEL, sample_count=1)
        yield from _time_ablations(workload)
        yield _time_throughput("SmolLM2-135M", workload)
        for model_name in ("google/flan-t5-small", "roberta"):
            yield _time_throughput(model_name, prepare("squad", model_name, sample_count=1))
