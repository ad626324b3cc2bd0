"""Error of `shap` against exact Shapley values, versus Captum's KernelShap with three times the model calls.

Run `python -m benchmarks.shapley_accuracy`. The games are synthetic. Each depends on at most 16 of its groups, so that
its exact Shapley values follow from their definition. An error is the root mean square, over seeds, of the distance
from the exact values divided by their norm. The call ratio estimates how many times more calls Captum needs for
the same error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from captum.attr import KernelShap
from torch import Tensor, nn

from gtx_eval.explain.coalitions import ShapleyEstimator

_CALLS_PER_GROUP = (8, 32)
_TARGET_CALL_RATIO = 3
_SEED_COUNT = 20


@dataclass(frozen=True)
class SyntheticGame:
    """`function` maps the first `relevant_count` columns of float64 coalitions to their values."""

    name: str
    group_count: int
    relevant_count: int
    function: Callable[[Tensor], Tensor]

    @torch.no_grad()
    def evaluate(self, coalitions: Tensor) -> Tensor:
        return self.function(coalitions[:, : self.relevant_count].double())


@torch.random.fork_rng(devices=[])
def make_games() -> list[SyntheticGame]:
    """Create the same games on every call."""
    torch.default_generator.manual_seed(0)
    network = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)).double()
    vote_weights = torch.rand(12, dtype=torch.float64)
    logit_weights = 2 * torch.randn(14, dtype=torch.float64)
    readout = torch.randn(12, 8, dtype=torch.float64)
    utilities = torch.rand(14, 10, dtype=torch.float64) ** 3
    attention_logits, attention_values = 2 * torch.randn(2, 15, dtype=torch.float64)
    return [
        SyntheticGame("maximum of 3", 64, 3, lambda x: x.amax(1)),
        SyntheticGame("conjunction of 6", 24, 6, lambda x: x.prod(1)),
        SyntheticGame("any of 4 triples", 38, 12, lambda x: x.view(-1, 4, 3).prod(2).amax(1)),
        SyntheticGame(
            "weighted majority of 12", 20, 12, lambda x: (x @ vote_weights > vote_weights.sum() / 2).double()
        ),
        SyntheticGame("sigmoid of 14", 32, 14, lambda x: torch.sigmoid(x @ logit_weights)),
        SyntheticGame("ReLU network", 16, 16, lambda x: network(3 * x)[:, 0]),
        # The estimator was developed on the games above. Those below are held out.
        SyntheticGame("max pooling of 12", 30, 12, lambda x: (x @ readout).amax(1)),
        SyntheticGame("facility location of 14", 25, 14, lambda x: (x[..., None] * utilities).amax(1).sum(1)),
        SyntheticGame("attention over 15", 15, 15, lambda x: (x * attention_logits).softmax(1) @ attention_values),
        SyntheticGame("distance over 10", 40, 10, lambda x: (x @ readout[:10]).norm(dim=1)),
    ]


def compute_exact_shapley_values(game: SyntheticGame) -> Tensor:
    """Sum each relevant group's weighted marginal contributions over all coalitions of the others."""
    count = game.relevant_count
    codes = torch.arange(2**count)
    coalitions = (codes[:, None] >> torch.arange(count)) % 2 == 1
    values = game.evaluate(coalitions)
    size_weights = torch.tensor([1 / (count * math.comb(count - 1, size)) for size in range(count)], dtype=values.dtype)
    shapley_values = torch.zeros(game.group_count, dtype=values.dtype)
    for group in range(count):
        codes_without_group = codes[~coalitions[:, group]]
        marginal_contributions = values[codes_without_group + 2**group] - values[codes_without_group]
        shapley_values[group] = size_weights[coalitions[codes_without_group].sum(1)] @ marginal_contributions
    return shapley_values


@torch.random.fork_rng(devices=[])
def measure_errors(game: SyntheticGame, call_count: int, seed_count: int) -> tuple[float, float]:
    """Return GTX's error with at most `call_count` calls, and Captum's with `_TARGET_CALL_RATIO` times as many."""
    exact = compute_exact_shapley_values(game)
    captum_call_count = _TARGET_CALL_RATIO * call_count
    errors = []
    for seed in range(seed_count):
        torch.default_generator.manual_seed(seed)
        estimate = ShapleyEstimator(game.evaluate, game.group_count, call_count).estimate(call_count)
        captum_weights = KernelShap(game.evaluate).attribute(
            torch.ones(1, game.group_count), n_samples=captum_call_count, perturbations_per_eval=captum_call_count
        )
        errors.append((torch.stack([estimate.weights, captum_weights[0].double()]) - exact).norm(dim=1) / exact.norm())
    gtx_error, captum_error = torch.stack(errors).square().mean(0).sqrt().tolist()
    return gtx_error, captum_error


def main() -> None:
    """Print a Markdown table with one row per game and call budget."""
    print(f"| Game | Groups | Calls | GTX | Captum, {_TARGET_CALL_RATIO}x the calls | Call ratio |\n{'|---' * 6}|")
    for game in make_games():
        for calls_per_group in _CALLS_PER_GROUP:
            call_count = calls_per_group * game.group_count
            gtx_error, captum_error = measure_errors(game, call_count, _SEED_COUNT)
            # Captum's error falls with the square root of its calls.
            call_ratio = _TARGET_CALL_RATIO * (captum_error / gtx_error) ** 2
            ratio_cell = f"{call_ratio:.1f}x" if gtx_error <= captum_error else f"{call_ratio:.1f}x **missed**"
            cells = [game.name, game.group_count, call_count, f"{gtx_error:.3f}", f"{captum_error:.3f}", ratio_cell]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
