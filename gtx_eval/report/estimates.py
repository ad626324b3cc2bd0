"""The numbers of one row of a result table, and their text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields

import pandas as pd


@dataclass(frozen=True)
class Estimate:
    """A value with its standard error, its 95% interval and its chance level. What is not known is NaN."""

    value: float = math.nan
    stderr: float = math.nan
    ci_low: float = math.nan
    ci_high: float = math.nan
    chance: float = math.nan

    @property
    def has_interval(self) -> bool:
        return math.isfinite(self.ci_low)

    @property
    def excludes_zero(self) -> bool:
        return self.ci_low > 0 or self.ci_high < 0


def iterate_estimates(table: pd.DataFrame) -> Iterator[Estimate]:
    """Yield an estimate for each row of `table`. A column that it lacks is NaN."""
    columns = [field.name for field in fields(Estimate)]
    for numbers in table.reindex(columns=columns).to_numpy(float).tolist():
        yield Estimate(*numbers)


def format_number(value: float) -> str:
    """Format `value` to three decimals, or as a dash if it is not finite."""
    return f"{value:z.3f}" if math.isfinite(value) else "-"


def format_metric_value(value: float, metric: str | None) -> str:
    """Format a count of model calls as an integer, and the value of any other metric as `format_number` does."""
    return f"{value:,.0f}" if metric == "model_calls" and math.isfinite(value) else format_number(value)


def format_interval(estimate: Estimate, decimals: int = 3) -> str:
    """Format the interval in brackets, or return "" if there is none."""
    if not estimate.has_interval:
        return ""
    return f"[{estimate.ci_low:z.{decimals}f}, {estimate.ci_high:z.{decimals}f}]"


def format_estimate(estimate: Estimate, interval_decimals: int = 3) -> str:
    """Format the value, followed by its interval if it has one."""
    return f"{format_number(estimate.value)} {format_interval(estimate, interval_decimals)}".rstrip()
