"""What a suite freezes: each task's samples, model and scoring rule."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from hub_datasets.catalog import get_config
from hub_datasets.errors import InvalidInputError, suggest_name


class Sample(NamedTuple):
    """One explained sample.

    Attributes:
        id: The id of its row. For a series, that of its window's last row.
        group: Its unit of resampling.
        fold: Which of a cross-fitted model's heads explains it. That head was fitted without it.
        chance: The average precision of a constant map.
        digest: A prefix of the SHA-256 of its inputs, label and mask.
    """

    id: str
    group: str
    fold: int = 0
    chance: float = 0.0
    digest: str = ""


@dataclass(frozen=True, kw_only=True)
class TaskModel:
    """The model that a task explains.

    Attributes:
        kind: The key of its builder in `bench/suite/models.py`.
        description: A short description for tables.
        repository: The Hub id of its pretrained weights, if any.
        revision: The commit of that repository.
        weights_file: The name of the file with the weights that ship with the suite, if any.
        parameters: The keyword arguments of its builder.
    """

    kind: str
    description: str
    repository: str | None = None
    revision: str | None = None
    weights_file: str | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)


class Performance(NamedTuple):
    """A model's performance on held-out samples, with its 95% interval."""

    metric: str
    value: float
    ci_low: float
    ci_high: float
    chance: float
    sample_count: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    """One model on fixed samples of one config.

    Attributes:
        name: The name in results.
        config_name: The config in the catalog.
        directory: The directory of its definition and its shipped weights.
        model: The explained model.
        level: The scorer's `level`.
        sign: The scorer's `sign`.
        window: The number of rows in a series window.
        context_row_count: The number of rows before a series window that preprocessing and baselines read.
        image_size: The side of a square with the area of the model's input images.
        batch_size: The number of samples in one call of a user's method.
        samples: The explained samples.
        validation_samples: Samples of other groups, on which a method's settings may be selected.
        faithfulness_count: The number of leading samples that also get `model_gain` and the deletion metrics.
        training_ids: The rows that methods receive as `train`, and that a fitted model is fitted on. For a series,
            the names of whole recordings.
        cross_fitting_folds: The fold of each further row that a cross-fitted model is fitted on, by id.
        training_digest: The SHA-256 of the inputs and labels of those two sets of rows.
        expected_outputs: The model's explained output for a few samples, by id.
        output_scale: The mean absolute change of the explained output between a sample and its baseline.
        performance: How well the model solves its task.
    """

    name: str
    config_name: str
    directory: Path
    model: TaskModel
    level: Literal["feature", "sensor", "word"] = "feature"
    sign: Literal["abs"] = "abs"
    window: int = 100
    context_row_count: int = 30
    image_size: int = 160
    batch_size: int
    samples: Sequence[Sample]
    validation_samples: Sequence[Sample]
    faithfulness_count: int
    training_ids: Sequence[str]
    cross_fitting_folds: Mapping[str, int] = field(default_factory=dict)
    training_digest: str = ""
    expected_outputs: Mapping[str, float] = field(default_factory=dict)
    output_scale: float = 1.0
    performance: Performance | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self.sha256 == other.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)

    def __repr__(self) -> str:
        return f"Task({self.name!r}, {len(self.samples)} samples, sha256={self.sha256!r})"

    @property
    def modality(self) -> str:
        """The modality of the config."""
        return get_config(self.config_name).modality

    @property
    def is_raw(self) -> bool:
        """Whether the task reads the unscaled config. A scaled series depends on the other rows of its config."""
        return self.modality == "series"

    @property
    def stored_name(self) -> str:
        """The name of the config in a dataset directory."""
        return f"{self.config_name}_raw" if self.is_raw else self.config_name

    @property
    def ids(self) -> list[str]:
        """The ids of `samples`."""
        return [sample.id for sample in self.samples]

    @property
    def fold_count(self) -> int:
        """The number of heads of a cross-fitted model, and otherwise 1."""
        return 1 + max(self.cross_fitting_folds.values(), default=0)

    @functools.cached_property
    def model_sha256(self) -> str:
        """The hash of all that determines the model and its preprocessing."""
        sizes = (self.window, self.context_row_count, self.image_size)
        model = asdict(self.model) | {"description": None}
        return _hash_json(self.config_name, model, sizes, self.training_digest, self.cross_fitting_folds)

    @functools.cached_property
    def sha256(self) -> str:
        """The hash of the model, the scoring rule, and the content of the samples. Equal hashes mean equal tasks."""
        rule = (self.level, self.sign, self.batch_size, self.faithfulness_count)
        return _hash_json(self.model_sha256, rule, self.samples)

    def with_samples(self, samples: Sequence[Sample]) -> Task:
        """Return this task with other explained samples."""
        return replace(self, samples=tuple(samples), faithfulness_count=min(self.faithfulness_count, len(samples)))


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A named list of tasks.

    Attributes:
        name: The name in commands and results.
        description: One sentence for `gtx suite list`.
        tasks: The tasks by name.
        reference_directory: The directory of the reference results, if it has any.
    """

    name: str
    description: str
    tasks: Mapping[str, Task]
    reference_directory: Path | None = None

    @property
    def sample_count(self) -> int:
        """The number of samples in all tasks."""
        return sum(len(task.samples) for task in self.tasks.values())

    @property
    def group_count(self) -> int:
        """The number of independent groups in all tasks."""
        return count_groups(self.tasks.values())

    def select_tasks(self, names: str | Sequence[str] | None) -> list[Task]:
        """Return the tasks with these names or of these modalities, in the suite's order. No name selects all."""
        requested_names = [names] if isinstance(names, str) else list(names or self.tasks)
        valid_names = [*self.tasks, *dict.fromkeys(task.modality for task in self.tasks.values())]
        for name in requested_names:
            if name not in valid_names:
                raise InvalidInputError(
                    f"task must be one of {', '.join(valid_names)}, got {name!r}.{suggest_name(name, valid_names)}"
                )
        return [task for task in self.tasks.values() if {task.name, task.modality} & {*requested_names}]


def count_groups(tasks: Iterable[Task]) -> int:
    """Count the independent groups of some tasks. Tasks of one config share theirs."""
    return len({(task.config_name, sample.group) for task in tasks for sample in task.samples})


def read_task(path: Path) -> Task:
    """Read a file of `write_task`."""
    document = json.loads(path.read_bytes())
    converted_fields = {
        "model": TaskModel(**document["model"]),
        "samples": tuple(Sample(*row) for row in document["samples"]),
        "validation_samples": tuple(Sample(*row) for row in document["validation_samples"]),
        "performance": Performance(*document["performance"]),
    }
    return Task(directory=path.parent, **(document | converted_fields))


def write_task(task: Task) -> None:
    """Write a task to `NAME.json` in its directory, with one line for each field."""
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in asdict(task).items() if name != "directory"]
    (task.directory / f"{task.name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def _hash_json(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
