"""Variants of the stored format-1 runs, which are quicker to build than a run."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from gtx_eval.results import read_record
from gtx_eval.results.io import write_record

RUN_DIRECTORY = Path(__file__).parents[2] / "fixtures/run_format_1"
SHIFT_DIRECTORY = RUN_DIRECTORY.with_name("shift_format_1")
RUN_RECORD = read_record(RUN_DIRECTORY)  # the model "lr", with the methods grad, intg, random and deviation
SHIFT_RECORD = read_record(SHIFT_DIRECTORY)  # the algorithms erm and dre, with the method grad and the domain "a"


def store_record(record, directory):
    write_record(directory, record, previous=None)
    return directory


def replace_dataset(record, **changes):
    return replace(record, dataset=replace(record.dataset, **changes))


def replace_model(record, **changes):
    return replace(record, models={"lr": replace(record.models["lr"], **changes)})


def replace_method(record, method, **changes):
    methods = record.models["lr"].methods
    return replace_model(record, methods=methods | {method: replace(methods[method], **changes)})


def rename_method(record, old_name, new_name):
    names = {old_name: new_name}
    methods = {names.get(name, name): info for name, info in record.models["lr"].methods.items()}
    return replace(
        replace_model(record, methods=methods),
        results=record.results.replace({"method": names}),
        pairs=record.pairs.replace({"a": names, "b": names}),
    )


def set_values(record, method, **values):
    """Replace or add rows of `method` in the results. `values` is by metric."""
    results = record.results
    is_method = results["method"] == method
    new_rows = [results[is_method].head(1).assign(metric=metric, value=value) for metric, value in values.items()]
    return replace(record, results=pd.concat([results[~(is_method & results["metric"].isin(values))], *new_rows]))
