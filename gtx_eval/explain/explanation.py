"""The result of an attribution method."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Explanation:
    """Attributions with per-sample diagnostics.

    Attributes:
        attributions: One attribution per input sample.
        diagnostics: From a metric name in results.csv to a 1-D tensor with one value per sample.
        seconds: The method's wall-clock time for all samples, excluding the completeness check. `attribute` sets it.
    """

    attributions: Tensor
    diagnostics: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0.0
