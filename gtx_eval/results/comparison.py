"""Which results may stand in one table."""

from dataclasses import replace

import pandas as pd

from gtx_eval.results.records import ModelInfo, Record
from gtx_eval.results.settings import RunSettings, Settings

type ComparisonKey = tuple[object, ...]

_RESULT_COLUMNS = ("model", "algorithm", "held_out", "distribution", "method", "metric", "value", "ci_low", "ci_high")


def compute_comparison_key(dataset_digest: str, settings: RunSettings, model: ModelInfo) -> ComparisonKey:
    """Return a key that is equal for methods that explained the same samples with the same checkpoint."""
    preprocessing = model.preprocessing or {}
    return (
        dataset_digest,
        model.code,
        tuple(checkpoint.digest for repeat in (model, *model.repeats) for checkpoint in repeat.checkpoints),
        tuple(model.sample_ids),
        settings.window,
        preprocessing.get("image_size", settings.image_size),
        settings.normalize,
        settings.splits,
        settings.prompt,
        settings.level,
        settings.sign,
    )


def have_compatible_settings(first: Settings, second: Settings) -> bool:
    """Return whether the settings differ only in what each method's rows, identity and selection record."""
    aligned = replace(
        first,
        steps=second.steps,
        max_steps=second.max_steps,
        perturbations=second.perturbations,
        # Each model records the image size that it used.
        use_model_image_size=second.use_model_image_size,
    )
    if isinstance(aligned, RunSettings) and isinstance(second, RunSettings):
        aligned = replace(aligned, metrics=second.metrics, select=second.select)
    return aligned == second


def contains_results(record: Record, previous: Record) -> bool:
    """Return whether `record` has every row of the results of `previous`, with the same numbers."""
    if previous.results.empty:
        return True
    if type(record) is not type(previous) or record.dataset.digest != previous.dataset.digest:
        return False
    return _to_row_set(previous.results) <= _to_row_set(record.results)


def _to_row_set(results: pd.DataFrame) -> set[tuple[str, ...]]:
    columns = [name for name in _RESULT_COLUMNS if name in results]
    numbers = results[columns].astype(dict.fromkeys(["value", "ci_low", "ci_high"], float))
    return {tuple(map(str, row)) for row in numbers.itertuples(index=False)}
