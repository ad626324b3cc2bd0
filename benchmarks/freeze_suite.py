"""Reproduce the task files of `gtx-v1`: `python -m benchmarks.freeze_suite DATA OUTPUT_DIRECTORY [TASK ...]`.

DATA is a dataset directory with the whole configs. Samples are selected in the SHA-256 order of their ids, without
regard to any model's outputs. A published suite never changes, so use this as the start of a new version.
"""

import argparse
import functools
import hashlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import gtx_eval
import hub_datasets
from gtx_eval.bench.execution.cache import read_weights, write_arrays
from gtx_eval.bench.suite.freezing import freeze_task
from gtx_eval.bench.training.spec import get_state
from gtx_eval.suites.definition import Sample, Task, TaskModel, write_task
from hub_datasets.modalities.series import POSITION_DIGITS
from hub_datasets.storage.loading import read_arrow_columns

type _Draft = tuple[Task, Sequence[Sample]]  # a task, and the samples of its model's performance

_WINDOW = 100
_FOLD_COUNT = 4
_MINI_IMAGE_COUNT = 8
_MAX_CONTEXT_WORD_COUNT = 110
_VALIDATION_ARTICLE_COUNT = 6
_RESNET = {"repository": "microsoft/resnet-18", "revision": "65a5785d9156231087c481e0c7dd33a5ff6f7e3e"}
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def _read_table(config_name: str, root: Path, extra_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read the metadata of all rows, with their stored `split`."""
    names = ["id", "group", "domain", "source_split", "y", "annotated", *extra_columns]
    splits = hub_datasets.load(config_name, root)
    tables = [read_arrow_columns(rows, names).to_pandas().assign(split=name) for name, rows in splits.items()]
    return pd.concat(tables, ignore_index=True).assign(fold=0)


def _shuffle(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("id", key=lambda ids: ids.map(lambda text: hashlib.sha256(text.encode()).hexdigest()))


def _interleave(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Shuffle the rows, and order them so that each value of `column` occurs once before any occurs twice."""
    table = _shuffle(table)
    return table.iloc[np.argsort(table.groupby(column).cumcount().to_numpy(), kind="stable")]


def _to_samples(table: pd.DataFrame) -> tuple[Sample, ...]:
    return tuple(Sample(*row) for row in table[["id", "group", "fold"]].itertuples(index=False))


def _draft_series(name: str, root: Path, directory: Path, *, recordings: str, mini_count: int) -> _Draft:
    """Take one window of each event: the one that ends with the event, or after its first 100 rows."""
    table = _read_table(f"{name}_raw", root, ["event"]).sort_values("id", ignore_index=True)
    table["recording"] = table["id"].str[: -POSITION_DIGITS - 1]
    table = table[table["recording"].str.fullmatch(recordings)].reset_index(drop=True)
    has_window = table["id"].str[-POSITION_DIGITS:].astype(int) >= _WINDOW - 1
    is_known = table["annotated"].rolling(_WINDOW).min() == 1
    events = table[(table["y"] == 1) & (table["event"] != "")].reset_index().groupby(["domain", "event"])["index"]
    windows = table.loc[np.unique(np.minimum(events.max(), events.min() + _WINDOW - 1))]
    windows = _interleave(windows[(has_window & is_known)[windows.index]], "group")
    is_validation = windows["split"] == "validation"
    if name == "hai":
        # The forecaster's settings were selected on this file.
        is_validation = windows["recording"] == "hai/test1"
    is_training = table["source_split"] == "train"
    task = Task(
        name=name,
        config_name=name,
        directory=directory,
        model=TaskModel(
            kind="forecaster",
            description="Linear forecaster",
            parameters={"history": 30, "lag": 10, "ridge": 0.003},
        ),
        level="sensor",
        batch_size=64,
        samples=_to_samples(windows[~is_validation]),
        validation_samples=_to_samples(windows[is_validation]),
        faithfulness_count=min(mini_count, int((~is_validation).sum())),
        training_ids=table.loc[is_training, "recording"].unique().tolist(),
    )
    is_normal = ~is_training & has_window & (table["y"].rolling(_WINDOW).max() == 0)
    # Groups count equally in a score, so they do in the model's AUROC: one event of each, against normal windows.
    held_out = [windows[~is_validation].drop_duplicates("group"), table[is_normal].iloc[:: 10 * _WINDOW]]
    return task, _to_samples(pd.concat(held_out))


def _draft_defects(name: str, root: Path, directory: Path) -> _Draft:
    """Cross-fit all defects outside the stored validation split, with normal images that no method trains on."""
    table = _shuffle(_read_table(name, root))
    is_defect = table["y"] == 1
    is_validation = table["split"] == "validation"
    if table["source_split"].notna().all():
        is_training = table["source_split"] == "train"
    else:
        is_training = ~is_defect & (is_validation | (np.arange(len(table)) % _FOLD_COUNT > 0))
    pool = table[~is_training & ~(is_validation & is_defect)]
    has_defect = pool.groupby("group", sort=False)["y"].max()
    pool = pool.assign(fold=pool["group"].map(has_defect.groupby(has_defect).cumcount() % _FOLD_COUNT))
    task = Task(
        name=name,
        config_name=name,
        directory=directory,
        model=TaskModel(kind="resnet_probe", description="ResNet-18, cross-fitted linear probe", **_RESNET),
        batch_size=4,
        samples=_to_samples(_interleave(pool[pool["y"] == 1], "fold")),
        validation_samples=_to_samples(table[is_validation & is_defect]),
        faithfulness_count=_MINI_IMAGE_COUNT,
        training_ids=sorted(table.loc[is_training, "id"]),
        cross_fitting_folds=dict(sorted(zip(pool["id"], pool["fold"].tolist(), strict=True))),
    )
    return task, _to_samples(pool)


def _draft_pets(name: str, root: Path, directory: Path, *, model: TaskModel, image_size: int) -> _Draft:
    """Take equally many images of each breed: 12 to fit the head, 1 to validate and 3 to test."""
    table = _read_table("oxford_pets", root)
    breed_count = table["y"].nunique()
    splits = {split: _interleave(rows, "y") for split, rows in table[table["annotated"]].groupby("split")}
    task = Task(
        name=name,
        config_name="oxford_pets",
        directory=directory,
        model=model,
        image_size=image_size,
        batch_size=4,
        samples=_to_samples(splits["test"].head(3 * breed_count)),
        validation_samples=_to_samples(splits["validation"].head(breed_count)),
        faithfulness_count=_MINI_IMAGE_COUNT,
        training_ids=sorted(splits["train"].head(12 * breed_count)["id"]),
    )
    return task, task.samples


def _draft_questions(
    name: str, root: Path, directory: Path, *, model: TaskModel, question_indices: Sequence[int]
) -> _Draft:
    """Take two questions on short passages of each article of the publisher's dev set."""
    table = _read_table("squad", root, ["x"]).query("source_split == 'dev'")
    contexts = table["x"].map(lambda x: x["context"])
    table = _shuffle(table[contexts.str.split().str.len().le(_MAX_CONTEXT_WORD_COUNT) & contexts.map(str.isascii)])
    articles = table["group"].unique()
    table = table.assign(article=pd.Categorical(table["group"], articles), number=table.groupby("group").cumcount())
    table = table.sort_values(["number", "article"])
    is_validation = table["group"].isin(articles[-_VALIDATION_ARTICLE_COUNT:])
    validation = table[is_validation]
    task = Task(
        name=name,
        config_name="squad",
        directory=directory,
        model=model,
        level="word",
        batch_size=1,
        samples=_to_samples(table[~is_validation & table["number"].isin(question_indices)]),
        validation_samples=_to_samples(validation[validation["number"] < 4]),
        faithfulness_count=6,
        training_ids=sorted(validation[validation["number"] >= 4].head(64)["id"]),
    )
    return task, task.samples


def _draft_rationales(
    name: str, root: Path, directory: Path, *, model: TaskModel, sample_count: int, mini_count: int
) -> _Draft:
    """Take ASCII texts of different groups whose mask leaves out at least a fifth of the characters."""
    table = _read_table(name, root, ["x", "explanation"]) if name != "esnli" else _read_esnli_evaluation_sets(root)
    table = _shuffle(table)
    contexts = table["x"].map(lambda x: x["context"])
    marked_counts = table["explanation"].map(lambda spans: sum(span["end"] - span["start"] for span in spans), "ignore")
    is_eligible = contexts.map(str.isascii) & (marked_counts <= 0.8 * contexts.str.replace(" ", "").str.len())
    eligible = table[is_eligible].drop_duplicates("group")
    validation = eligible[eligible["split"] == "validation"].head(64)
    training = table[table["source_split"].isin(["train", "dev"]) & ~table["group"].isin(validation["group"])]
    task = Task(
        name=name,
        config_name=name,
        directory=directory,
        model=model,
        level="word",
        batch_size=32,
        samples=_to_samples(eligible[eligible["split"] == "test"].head(sample_count)),
        validation_samples=_to_samples(validation),
        faithfulness_count=mini_count,
        training_ids=sorted(training.head(64)["id"]),
    )
    return task, _to_samples(table[table["split"] == "test"].head(300))


def _read_esnli_evaluation_sets(root: Path) -> pd.DataFrame:
    """Read the publisher's dev and test sets. The task needs no training file."""
    table = _read_table("esnli", root, ["x", "explanation"]).query("source_split != 'train'")
    return table.assign(split=table["source_split"].replace("dev", "validation"))


def _draft_molecules(name: str, root: Path, directory: Path, *, model: TaskModel) -> _Draft:
    """Take positive molecules of the publisher's test set in which some atom is not marked."""
    table = _shuffle(_read_table(name, root, ["explanation"]))
    eligible = table[(table["y"] == 1) & ~table["explanation"].map(all)]
    task = Task(
        name=name,
        config_name=name,
        directory=directory,
        model=model,
        batch_size=128,
        samples=_to_samples(eligible[eligible["split"] == "test"].head(300)),
        validation_samples=_to_samples(eligible[eligible["split"] == "validation"].head(64)),
        faithfulness_count=64,
        training_ids=sorted(table[table["split"] == "train"].head(512)["id"]),
    )
    return task, _to_samples(table[table["split"] == "test"])


def _train_shipped_weights(task: Task, root: Path) -> None:
    """Train a model as `gtx run` does, on the whole training split, and store the weights that training changed."""
    options = {"models": "minilm"} if task.modality == "text" else {"train_steps": 3000}
    with tempfile.TemporaryDirectory() as run_directory:
        sizes = {"samples": 1, "faithfulness_samples": 0, "split": "validation"}
        gtx_eval.run(task.config_name, data=root, out=run_directory, methods="grad", **sizes, **options)
        (checkpoint_path,) = Path(run_directory, "checkpoints").glob("*.safetensors")
        weights = get_state(read_weights(checkpoint_path))
    trained = {name: array[None] for name, array in weights.items() if not name.startswith("network.")}
    write_arrays(task.directory / str(task.model.weights_file), trained)


def _make_gnn(name: str) -> TaskModel:
    return TaskModel(kind="gnn", description="Message-passing network", weights_file=f"{name}.safetensors")


_MVTEC_CATEGORIES = ("bottle", "cable", "capsule", "leather", "screw", "transistor")
_DRAFTERS: dict[str, Callable[[str, Path, Path], _Draft]] = {
    "smd": functools.partial(_draft_series, recordings=".*", mini_count=48),
    "asd": functools.partial(_draft_series, recordings=".*", mini_count=24),
    "hai": functools.partial(_draft_series, recordings="hai/(train1|test1|test2)", mini_count=24),
    **{f"mvtec_{category}": _draft_defects for category in _MVTEC_CATEGORIES},
    "ksdd": _draft_defects,
    "oxford_pets": functools.partial(
        _draft_pets,
        model=TaskModel(kind="resnet_probe", description="ResNet-18, linear probe", **_RESNET),
        image_size=160,
    ),
    "oxford_pets_vit": functools.partial(
        _draft_pets,
        model=TaskModel(
            kind="vit_probe",
            description="ViT-Ti/16, linear probe",
            repository="timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
            revision="7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
        ),
        image_size=224,
    ),
    "squad": functools.partial(
        _draft_questions,
        model=TaskModel(
            kind="text_model",
            description="DistilBERT with a span head",
            repository="distilbert/distilbert-base-cased-distilled-squad",
            revision="564e9b582944a57a3e586bbb98fd6f0a4118db7f",
        ),
        question_indices=(0, 2),
    ),
    "squad_generative": functools.partial(
        _draft_questions,
        model=TaskModel(
            kind="text_model",
            description="Flan-T5-small",
            repository="google/flan-t5-small",
            revision="0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
            parameters={"prompt": "question: {question} context: {context}"},
        ),
        question_indices=(1, 3),
    ),
    "hatexplain": functools.partial(
        _draft_rationales,
        model=TaskModel(
            kind="text_model",
            description="MiniLM-L6, linear probe",
            repository=_MINILM,
            revision="1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
            weights_file="hatexplain.safetensors",
            parameters={"linear_probe": True},
        ),
        sample_count=300,
        mini_count=24,
    ),
    "esnli": functools.partial(
        _draft_rationales,
        model=TaskModel(
            kind="text_classifier",
            description="MiniLM2-L6 cross-encoder",
            repository="cross-encoder/nli-MiniLM2-L6-H768",
            revision="b95119ce93d3e065de6214e38cd4a97b0f2f2c6d",
            parameters={"output_indices": [1, 2, 0]},
        ),
        sample_count=150,
        mini_count=12,
    ),
    **{name: functools.partial(_draft_molecules, model=_make_gnn(name)) for name in ("benzene", "logic8")},
}


def main() -> None:
    """Write the tasks that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the dataset directory")
    parser.add_argument("output_directory", type=Path, help="the directory of the task files")
    parser.add_argument("tasks", nargs="*", choices=list(_DRAFTERS), help="the tasks to write (default: all)")
    arguments = parser.parse_args()
    gtx_eval.tune_process()
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    for name in arguments.tasks or _DRAFTERS:
        draft, performance_samples = _DRAFTERS[name](name, arguments.data, arguments.output_directory)
        if draft.model.weights_file and not (draft.directory / draft.model.weights_file).exists():
            _train_shipped_weights(draft, arguments.data)
        task = freeze_task(draft, arguments.data, performance_samples)
        write_task(task)
        print(task, task.performance, flush=True)


if __name__ == "__main__":
    main()
