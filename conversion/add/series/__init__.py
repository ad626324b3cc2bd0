"""A user's own time series, with the events that explain it."""

from conversion.add.series.api import add_series
from conversion.add.series.specification import SeriesSpecification

__all__ = ["SeriesSpecification", "add_series"]
