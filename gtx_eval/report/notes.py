"""The text that accompanies the tables: notes, failures, and the qualifiers of a title."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from gtx_eval.results import Record
from gtx_eval.results.records import DatasetInfo, ReusedJobs


def list_notes(records: Mapping[str, Record]) -> list[str]:
    """List each run's notes, and the results that it read from the cache."""
    notes = []
    for run_name, record in records.items():
        prefix = _format_run_prefix(run_name, len(records))
        notes += [prefix + note for note in record.notes]
        if record.reused:
            notes.append(prefix + _describe_reuse(record.reused))
    return notes


def list_failures(records: Mapping[str, Record]) -> list[str]:
    """List each failed model or method with its error message."""
    return [
        f"{_format_run_prefix(run_name, len(records))}{job_name}: {message}"
        for run_name, record in records.items()
        for job_name, message in record.failures.items()
    ]


def list_data_qualifiers(dataset: DatasetInfo) -> list[str]:
    """List what a title says about data that is not the publisher's real and complete data."""
    qualifiers = []
    if dataset.is_synthetic:
        qualifiers.append("(synthetic data)")
    if dataset.is_partial:
        qualifiers.append("(partial data)")
    return qualifiers


def disambiguate_titles(titles: Sequence[str], run_names: Sequence[str]) -> list[str]:
    """Append the corresponding run name to each title that occurs more than once."""
    title_counts = Counter(titles)
    return [
        f"{title} ({run_name})" if title_counts[title] > 1 else title
        for title, run_name in zip(titles, run_names, strict=True)
    ]


def _format_run_prefix(run_name: str, run_count: int) -> str:
    return f"{run_name}: " if run_count > 1 else ""


def _describe_reuse(reused: Sequence[ReusedJobs]) -> str:
    names_by_model = defaultdict(list)
    for jobs in reused:
        name = jobs.method or jobs.stage
        if jobs.method and jobs.stage != "attribution":
            name += f" {jobs.stage}"
        if jobs.reused_count < jobs.job_count:
            name += f" ({jobs.reused_count} of {jobs.job_count} jobs)"
        names_by_model[jobs.model].append(name)
    descriptions = [f"{model}: {', '.join(names)}" for model, names in names_by_model.items()]
    return f"Reused from an earlier run: {'; '.join(descriptions)}."
