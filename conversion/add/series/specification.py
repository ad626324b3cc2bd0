"""The explicit description of how `add_series` reads a user's tables."""

from dataclasses import dataclass
from datetime import timedelta

from conversion.messages import format_truncated_list
from conversion.tables.times import DateOrder

_MAX_LISTED_SENSORS = 500


@dataclass(frozen=True, kw_only=True)
class SeriesSpecification:
    """How a series is read. An option of `add_series` sets each field, and the others are inferred.

    Attributes:
        time: The time column, or the date and clock columns. Empty for an array without times.
        time_format: The format of the times: a `strptime` format, a unit, or a family such as "ISO 8601".
        date_order: The order of day, month and year, or None if it makes no difference.
        timezone: The zone of the times, or None if they are stored as written.
        median_step: The usual time between rows, or None if no series has two times.
        max_gap: The longest step within a segment.
        label: The label column, or None if the events or masks give the labels.
        positive_labels: The values of that column that mean an anomaly.
        domain: The column of the domains, "file" or None.
        domains: The names of the domains.
        group: The column of the groups, "file" or None.
        split: The column of the user's splits, "file" or None.
        sensors: The columns that are features.
        excluded_columns: The reason why each remaining column is left out.
        decimal: The decimal mark of the first table.
        start: The events' column of start times, or None without events.
        end: The events' column of end times, or None without events.
        targets: The events' columns of targets.
    """

    time: tuple[str, ...]
    time_format: str
    date_order: DateOrder | None
    timezone: str | None
    median_step: timedelta | None
    max_gap: timedelta | None
    label: str | None
    positive_labels: tuple[str, ...]
    domain: str | None
    domains: tuple[str, ...]
    group: str | None
    split: str | None
    sensors: tuple[str, ...]
    excluded_columns: dict[str, str]
    decimal: str
    start: str | None
    end: str | None
    targets: tuple[str, ...]

    def describe(self) -> dict[str, str]:
        """Return each field's value, by the option that sets it."""
        fields = {
            "--time": ", ".join(self.time) or "the row index",
            "--time-format": ", ".join(filter(None, (self.time_format, self.date_order))),
            "--timezone": self.timezone or "none: times are stored as written",
        }
        if self.max_gap and self.median_step:
            fields["--max-gap"] = (
                f"{self.max_gap.total_seconds():g}s (the median step is {self.median_step.total_seconds():g}s)"
            )
        fields["--label"] = self.label or "none: the rows of events are positive"
        if self.label:
            fields["--positive-label"] = ", ".join(self.positive_labels) or "none occurs"
        fields["--domain"] = f"{self.domain or 'none'} ({format_truncated_list(self.domains)})"
        fields["--group"] = self.group or "none: each event with its surroundings"
        fields["--split"] = self.split or "none: assigned by group"
        fields["--sensor"] = format_truncated_list(self.sensors, _MAX_LISTED_SENSORS)
        if self.excluded_columns:
            columns = (f"{name} ({reason})" for name, reason in self.excluded_columns.items())
            fields["--ignore"] = format_truncated_list(columns, _MAX_LISTED_SENSORS)
        fields["--decimal"] = self.decimal
        if self.start and self.end:
            fields |= {"--start": self.start, "--end": self.end, "--targets": ", ".join(self.targets)}
        return fields
