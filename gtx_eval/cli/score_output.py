"""The output of `gtx score`, as tables or as JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

lazy import pandas as pd

from gtx_eval.cli.output import print_table, replace_control_characters
from gtx_eval.scoring.result import Scores, to_json_compatible

# A dataclass evaluates the annotations of its fields. This alias defers the import of pandas.
type _Frame = pd.DataFrame

_PRINTED_OPTION_NAMES = ("sign", "channels", "normalize", "covers", "level", "pool", "match")


@dataclass(frozen=True, kw_only=True)
class ScoreReport:
    """The results by file name, their comparison if there are several, and their means if `--by` is passed."""

    results: Mapping[str, Scores]
    comparison: _Frame | None
    means: Mapping[str, _Frame]


def _format_value(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "-"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e4 else f"{value:.1e}"


def _format_with_interval(scores: Scores, key: str) -> str:
    text = _format_value(scores.get(key, ""))
    if f"{key}_ci_low" in scores:
        text += f" [{_format_value(scores[f'{key}_ci_low'])}, {_format_value(scores[f'{key}_ci_high'])}]"
    return text


def _print_frame(title: str, frame: pd.DataFrame) -> None:
    rows = ([_format_value(value) for value in row] for row in frame.itertuples(index=False))
    print_table(replace_control_characters(title), list(frame), rows)


def _print_metrics(title: str, results: Mapping[str, Scores]) -> None:
    first = next(iter(results.values()))
    count_keys = [key for key in first if key.startswith("n_")]
    chance_levels = [scores.chance for scores in results.values()]
    rows = []
    for key in first.metrics + count_keys:
        values = [_format_with_interval(scores, key) for scores in results.values()]
        # Chance differs between files that are matched to different alternative masks, or have different tokens.
        distinct_chance_levels = dict.fromkeys(_format_value(chance.get(key, "")) for chance in chance_levels)
        rows.append([key, *values, " / ".join(distinct_chance_levels)])
    print_table(
        replace_control_characters(title), ["Metric", *map(replace_control_characters, results), "Chance"], rows
    )


def print_tables(title: str, report: ScoreReport) -> None:
    """Print the metrics, the comparison, the means, the options, the notes and the curves."""
    _print_metrics(title, report.results)
    if report.comparison is not None:
        _print_frame("Paired differences, a minus b", report.comparison.drop(columns=["value_a", "value_b", "stderr"]))
    for name, means in report.means.items():
        _print_frame(f"Means of {name}", means)
    options = next(iter(report.results.values())).options
    option_names = [*_PRINTED_OPTION_NAMES, "confidence"] if options["intervals"] else _PRINTED_OPTION_NAMES
    print("\nOptions:", ", ".join(f"{name}={options[name]}" for name in option_names))
    for note in dict.fromkeys(note for scores in report.results.values() for note in scores.notes):
        print(replace_control_characters(note))
    if options["curves"]:
        for name, scores in report.results.items():
            _print_frame(f"Precision-recall curve of {name}", scores.pr_curve)
            _print_frame(f"ROC curve of {name}", scores.roc_curve)


def print_json(report: ScoreReport, data_description: Mapping[str, object]) -> None:
    """Print the only result, or all results with their comparison."""
    documents = {}
    for name, scores in report.results.items():
        document = scores.to_dict() | {"data": dict(data_description)}
        if name in report.means:
            document["means"] = report.means[name].to_dict("records")
        if scores.options["curves"]:
            document["pr_curve"] = scores.pr_curve.to_dict("list")
            document["roc_curve"] = scores.roc_curve.to_dict("list")
        documents[name] = document
    if report.comparison is None:
        [output] = documents.values()
    else:
        output = {"results": documents, "comparison": report.comparison.to_dict("records")}
    print(json.dumps(to_json_compatible(output), indent=2, allow_nan=False))
