"""Conversion between records and the contents of run.json, its CSV files and examples.npz.

Every stored key is spelled out here, so that renaming a field cannot change the format. Format 2 adds keys to format 1,
and stores no absolute path.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gtx_eval.results.records import (
    CheckpointInfo,
    DatasetInfo,
    Example,
    HeldOutDomainInfo,
    MethodIdentity,
    MethodInfo,
    ModelInfo,
    Record,
    ReusedJobs,
    RunRecord,
    ShiftExample,
    ShiftModelInfo,
    ShiftRecord,
    VariantSelection,
)
from gtx_eval.results.settings import RunSettings, ShiftSettings, from_options, to_options
from hub_datasets import CONFIGS
from hub_datasets.catalog.config import JsonObject

FORMAT_VERSION = 2


@dataclass
class SerializedRecord:
    """The content of run.json, the tables by file stem, and the arrays that run.json refers to by key."""

    document: JsonObject = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, NDArray[np.generic]] = field(default_factory=dict)

    def extract_arrays(self, values: Mapping[str, object], key_prefix: str) -> JsonObject:
        """Move the arrays among `values` to `arrays`, and return the other values with the arrays' keys."""
        entry: JsonObject = {"arrays": {}}
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                entry["arrays"][name] = f"{key_prefix} {name}"
                self.arrays[f"{key_prefix} {name}"] = value
            else:
                entry[name] = value
        return entry

    def restore_arrays(self, entry: JsonObject) -> JsonObject:
        """Invert `extract_arrays`."""
        values = {name: value for name, value in entry.items() if name != "arrays"}
        return values | {name: self.arrays[key] for name, key in entry["arrays"].items()}


def serialize_record(record: Record) -> SerializedRecord:
    """Convert a record to the current format."""
    serialized = SerializedRecord()
    serialized.document = {
        "format_version": FORMAT_VERSION,
        "command": "run" if isinstance(record, RunRecord) else "shift",
        "config": record.dataset.name,
        "data": _write_dataset(record.dataset),
        "versions": dict(record.versions),
        "settings": to_options(record.settings),
        "device": record.device,
        "reused": [_write_reused_jobs(jobs) for jobs in record.reused],
        "notes": list(record.notes),
        "failures": dict(record.failures),
    }
    if isinstance(record, RunRecord):
        _write_run(record, serialized)
    else:
        _write_shift(record, serialized)
    serialized.document["tables"] = list(serialized.tables)
    return serialized


def deserialize_record(serialized: SerializedRecord) -> Record:
    """Convert the contents of a run of any supported format to a record."""
    if serialized.document["format_version"] == 1:
        _migrate_format_1(serialized.document)
    document = serialized.document
    shared_fields: JsonObject = {
        "dataset": _read_dataset(document["data"]),
        "versions": document["versions"],
        "device": document["device"],
        "notes": document["notes"],
        "failures": document["failures"],
        "reused": [_read_reused_jobs(entry) for entry in document["reused"]],
        "results": serialized.tables["results"],
    }
    if document["command"] == "run":
        return _read_run(serialized, shared_fields)
    return _read_shift(serialized, shared_fields)


def _migrate_format_1(document: JsonObject) -> None:
    """Add the keys that format 1 lacks, in place."""
    config = CONFIGS.get(document["config"].removesuffix("_raw"))
    document["data"] |= {"root_from_run": None, "restricted": config is not None and not config.redistributable}
    document["reused"] = []
    settings = document["settings"]
    settings["use_model_image_size"] = False
    if document["command"] == "shift":
        # No method of that format read `perturbations`.
        settings |= {"max_steps": settings["steps"], "perturbations": 1}
        document["built_in"] = settings["model"]
        document["identities"] = {name: _write_identity(MethodIdentity(built_in=name)) for name in document["methods"]}
        return
    document["merged_models"] = []
    for model_name, model in document["models"].items():
        model.setdefault("code", model_name)
        model["preprocessing"] = None
        # A method whose maps could not be scored has an entry without results.
        model["methods"] = {
            name: {"files": [], "seconds_per_sample": None} | method | {"identity": None}
            for name, method in model["methods"].items()
            if "examples" in method
        }


def _write_dataset(dataset: DatasetInfo) -> JsonObject:
    return {
        "name": dataset.name,
        "root": dataset.root,
        "root_from_run": dataset.root_from_run,
        "revision": dataset.revision,
        "digest": dataset.digest,
        "modality": dataset.modality,
        "synthetic": dataset.is_synthetic,
        "partial": dataset.is_partial,
        "restricted": dataset.is_restricted,
        "credit": dataset.credit,
        "licence": dataset.licence,
        "feature_names": list(dataset.feature_names),
        "offensive": dataset.has_offensive_content,
    }


def _read_dataset(entry: JsonObject) -> DatasetInfo:
    return DatasetInfo(
        name=entry["name"],
        root=entry["root"],
        root_from_run=entry["root_from_run"],
        revision=entry["revision"],
        digest=entry["digest"],
        modality=entry["modality"],
        is_synthetic=entry["synthetic"],
        is_partial=entry["partial"],
        is_restricted=entry["restricted"],
        credit=entry["credit"],
        licence=entry["licence"],
        feature_names=entry["feature_names"],
        has_offensive_content=entry.get("offensive", False),
    )


def _write_reused_jobs(jobs: ReusedJobs) -> JsonObject:
    return {
        "stage": jobs.stage,
        "model": jobs.model,
        "method": jobs.method,
        "reused_count": jobs.reused_count,
        "job_count": jobs.job_count,
    }


def _read_reused_jobs(entry: JsonObject) -> ReusedJobs:
    return ReusedJobs(
        stage=entry["stage"],
        model=entry["model"],
        method=entry["method"],
        reused_count=entry["reused_count"],
        job_count=entry["job_count"],
    )


def _write_identity(identity: MethodIdentity) -> JsonObject:
    return {
        "built_in": identity.built_in,
        "qualified_name": identity.qualified_name,
        "arguments": dict(identity.arguments),
        "code": identity.code_hash,
        "maps_digest": identity.maps_digest,
    }


def _read_identity(entry: JsonObject) -> MethodIdentity:
    return MethodIdentity(
        built_in=entry["built_in"],
        qualified_name=entry["qualified_name"],
        arguments=entry["arguments"],
        code_hash=entry["code"],
        maps_digest=entry["maps_digest"],
    )


def _write_run(record: RunRecord, serialized: SerializedRecord) -> None:
    model_free_names = [
        name for model in record.models.values() for name, method in model.methods.items() if method.is_model_free
    ]
    serialized.document["baselines"] = list(dict.fromkeys(model_free_names))
    serialized.document["merged_models"] = list(record.merged_models)
    serialized.document["models"] = {
        name: _write_model(model, str(index), serialized) for index, (name, model) in enumerate(record.models.items())
    }
    serialized.tables = {"results": record.results, "pairs": record.pairs, "samples": record.samples}
    if record.seeds is not None:
        serialized.tables["seeds"] = record.seeds


def _read_run(serialized: SerializedRecord, shared_fields: JsonObject) -> RunRecord:
    return RunRecord(
        **shared_fields,
        settings=from_options(RunSettings, serialized.document["settings"]),
        models={name: _read_model(entry, serialized) for name, entry in serialized.document["models"].items()},
        merged_models=serialized.document["merged_models"],
        pairs=serialized.tables["pairs"],
        samples=serialized.tables["samples"],
        seeds=serialized.tables.get("seeds"),
    )


def _write_model(model: ModelInfo, model_key: str, serialized: SerializedRecord) -> JsonObject:
    methods = {}
    for method_index, (name, method) in enumerate(model.methods.items()):
        examples = []
        for example in method.examples:
            # Methods that show the same sample share its arrays.
            sample_key = f"{model_key} {model.sample_ids.index(example.sample_id)}"
            entry = serialized.extract_arrays(example.sample, sample_key)
            map_entry = serialized.extract_arrays({"map": example.attribution}, f"{sample_key} {method_index}")
            entry["arrays"] |= map_entry["arrays"]
            precision = None if math.isnan(example.average_precision) else example.average_precision
            labels = {"kind": example.rank, "id": example.sample_id, "average_precision": precision}
            examples.append(labels | entry)
        methods[name] = {
            "identity": _write_identity(method.identity) if method.identity else None,
            "files": list(method.cache_files),
            "seconds_per_sample": method.seconds_per_sample,
            "pr_curve": method.pr_curve,
            "roc_curve": method.roc_curve,
            "examples": examples,
            "selection": _write_selection(method.selection) if method.selection else None,
        }
    return {
        "built_in": model.built_in,
        "code": model.code,
        "preprocessing": model.preprocessing,
        "parts": [
            {"domain": info.domain, "fold": info.fold, "checkpoint": info.file_name, "digest": info.digest}
            for info in model.checkpoints
        ],
        "sample_ids": list(model.sample_ids),
        "judged": dict(model.evaluation_sample_counts),
        "methods": methods,
        "repeats": [_write_model(repeat, model_key, serialized) for repeat in model.repeats],
    }


def _write_selection(selection: VariantSelection) -> JsonObject:
    return {"metric": selection.metric, "scores": dict(selection.scores)}


def _read_selection(entry: JsonObject) -> VariantSelection:
    return VariantSelection(metric=entry["metric"], scores=entry["scores"])


def _read_model(entry: JsonObject, serialized: SerializedRecord) -> ModelInfo:
    methods = {
        name: MethodInfo(
            identity=_read_identity(method["identity"]) if method["identity"] else None,
            is_model_free=name in serialized.document["baselines"],
            cache_files=method["files"],
            seconds_per_sample=method["seconds_per_sample"],
            pr_curve=method["pr_curve"],
            roc_curve=method["roc_curve"],
            examples=[_read_example(example, serialized) for example in method["examples"]],
            selection=_read_selection(method["selection"]) if method.get("selection") else None,
        )
        for name, method in entry["methods"].items()
    }
    return ModelInfo(
        built_in=entry["built_in"],
        code=entry["code"],
        preprocessing=entry["preprocessing"],
        checkpoints=[
            CheckpointInfo(
                domain=info["domain"], fold=info["fold"], file_name=info["checkpoint"], digest=info["digest"]
            )
            for info in entry["parts"]
        ],
        sample_ids=entry["sample_ids"],
        evaluation_sample_counts=entry["judged"],
        methods=methods,
        repeats=[_read_model(repeat, serialized) for repeat in entry.get("repeats", ())],
    )


def _read_example(entry: JsonObject, serialized: SerializedRecord) -> Example:
    values = serialized.restore_arrays(entry)
    precision = values.pop("average_precision")
    return Example(
        rank=values.pop("kind"),
        sample_id=values.pop("id"),
        average_precision=math.nan if precision is None else precision,
        attribution=values.pop("map"),
        sample=values,
    )


def _write_shift(record: ShiftRecord, serialized: SerializedRecord) -> None:
    held_out = {
        domain: {
            "sample_ids": info.sample_ids,
            "example": _write_shift_example(info.example, str(index), serialized) if info.example else None,
        }
        for index, (domain, info) in enumerate(record.held_out.items())
    }
    models = [
        {
            "algorithm": model.algorithm,
            "held_out": model.held_out,
            "seed": model.seed,
            "hyperparameters": dict(model.hyperparameters),
            "checkpoint": model.checkpoint_name,
            "digest": model.digest,
            "validation_loss": model.validation_loss,
        }
        for model in record.models
    ]
    serialized.document |= {
        "built_in": record.built_in_model,
        "algorithms": list(record.algorithms),
        "methods": list(record.methods),
        "identities": {name: _write_identity(identity) for name, identity in record.methods.items()},
        "reference": list(record.reference),
        "held_out": held_out,
        "models": models,
    }
    serialized.tables = {
        "results": record.results,
        "summary": record.summary,
        "differences": record.differences,
        "seeds": record.seeds,
    }


def _read_shift(serialized: SerializedRecord, shared_fields: JsonObject) -> ShiftRecord:
    document = serialized.document
    held_out = {
        domain: HeldOutDomainInfo(
            sample_ids=entry["sample_ids"],
            example=_read_shift_example(entry["example"], serialized) if entry["example"] else None,
        )
        for domain, entry in document["held_out"].items()
    }
    models = [
        ShiftModelInfo(
            algorithm=entry["algorithm"],
            held_out=entry["held_out"],
            seed=entry["seed"],
            hyperparameters=entry["hyperparameters"],
            checkpoint_name=entry["checkpoint"],
            digest=entry["digest"],
            validation_loss=entry["validation_loss"],
        )
        for entry in document["models"]
    ]
    return ShiftRecord(
        **shared_fields,
        settings=from_options(ShiftSettings, document["settings"]),
        built_in_model=document["built_in"],
        algorithms=document["algorithms"],
        methods={name: _read_identity(entry) for name, entry in document["identities"].items()},
        reference=document["reference"],
        held_out=held_out,
        models=models,
        summary=serialized.tables["summary"],
        differences=serialized.tables["differences"],
        seeds=serialized.tables["seeds"],
    )


def _write_shift_example(example: ShiftExample, domain_key: str, serialized: SerializedRecord) -> JsonObject:
    values = {"id": example.sample_id, "label": example.label, "x": example.inputs, "mask": example.mask}
    entry = serialized.extract_arrays(values, domain_key)
    entry["maps"] = {
        method: serialized.extract_arrays(maps, f"{domain_key} {index}")["arrays"]
        for index, (method, maps) in enumerate(example.attributions.items())
    }
    return entry


def _read_shift_example(entry: JsonObject, serialized: SerializedRecord) -> ShiftExample:
    values = serialized.restore_arrays(entry)
    return ShiftExample(
        sample_id=values["id"],
        label=values["label"],
        inputs=values["x"],
        mask=values["mask"],
        attributions={method: serialized.restore_arrays({"arrays": keys}) for method, keys in entry["maps"].items()},
    )
