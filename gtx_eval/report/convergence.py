"""How tables and figures label a sampling method, such as LIME or SHAP, that did not converge."""

import math
from dataclasses import dataclass

# A method is labelled when more than this fraction of its samples stopped at the cap on model calls.
MAX_UNCONVERGED_FRACTION = 0.05
_SAMPLING_METHODS = ("lime", "shap")


@dataclass(frozen=True, kw_only=True)
class Convergence:
    """The diagnostics of `method`. They are NaN if it does not sample, or if the run did not record them."""

    method: str
    error: float
    unconverged_fraction: float

    @property
    def is_measured(self) -> bool:
        return math.isfinite(self.error)

    @property
    def is_unconverged(self) -> bool:
        return self.unconverged_fraction > MAX_UNCONVERGED_FRACTION

    def format_label(self, name: str) -> str:
        """Return `name`, followed by a qualifier if the method is not known to have converged."""
        if self.is_unconverged:
            return f"{name} (not converged)"
        # Runs of release 0.1.0 and attribution files have no convergence diagnostics.
        if self.method in _SAMPLING_METHODS and math.isnan(self.error):
            return f"{name} (convergence unknown)"
        return name

    def describe(self, name: str) -> str:
        """Return a sentence with the diagnostics, and the remedy if the method did not converge."""
        description = f"Median convergence error of {name}: {self.error:.1%}"
        if self.unconverged_fraction > 0:
            description += f"; {self.unconverged_fraction:.1%} of its samples did not converge"
        if self.is_unconverged:
            description += ", so its scores depend on the cap on model calls: raise --perturbations"
        return f"{description}."
