"""The published suites."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from gtx_eval.suites.definition import Suite, Task, read_task
from hub_datasets.errors import InvalidInputError, suggest_name

DEFAULT_SUITE_NAME = "gtx-v1"
TASK_DIRECTORY = Path(__file__).parent / "tasks" / DEFAULT_SUITE_NAME
REFERENCE_DIRECTORY = Path(__file__).parent / "reference"

_TASK_NAMES = (
    *("smd", "asd", "hai"),
    *("mvtec_bottle", "mvtec_cable", "mvtec_capsule", "mvtec_leather", "mvtec_screw", "mvtec_transistor"),
    *("ksdd", "oxford_pets", "oxford_pets_vit"),
    *("squad", "squad_generative", "hatexplain", "esnli"),
    *("benzene", "logic8"),
)


def make_suites(name: str, tasks: Sequence[Task], reference_directory: Path) -> dict[str, Suite]:
    """Create a suite, its mini suite, whose samples are a prefix of each task's, and its validation suite."""
    variants = {
        name: ("All test samples: the ranking to publish.", tasks),
        f"{name}-mini": (
            f"The first samples of each task of {name}, for a quick check or a slow method.",
            [task.with_samples(task.samples[: task.faithfulness_count]) for task in tasks],
        ),
        f"{name}-validation": (
            f"The models of {name} on other groups, for selecting a method's settings.",
            [task.with_samples(task.validation_samples) for task in tasks],
        ),
    }
    return {
        suite_name: Suite(
            name=suite_name,
            description=description,
            tasks={task.name: task for task in suite_tasks},
            reference_directory=reference_directory / suite_name,
        )
        for suite_name, (description, suite_tasks) in variants.items()
    }


@functools.cache
def list_suites() -> Mapping[str, Suite]:
    """Return the published suites by name, as `gtx suite list` shows them.

    Example:
        >>> list(list_suites())
        ['gtx-v1', 'gtx-v1-mini', 'gtx-v1-validation']
    """
    tasks = [read_task(TASK_DIRECTORY / f"{name}.json") for name in _TASK_NAMES]
    return make_suites(DEFAULT_SUITE_NAME, tasks, REFERENCE_DIRECTORY)


def get_suite(name: str) -> Suite:
    """Return a published suite, or raise `InvalidInputError` if `name` is unknown."""
    suites = list_suites()
    if name not in suites:
        raise InvalidInputError(f"suite must be one of {', '.join(suites)}, got {name!r}.{suggest_name(name, suites)}")
    return suites[name]


def resolve_suite(suite: str | Suite) -> Suite:
    """Return a suite as it is, or the published suite of that name."""
    return get_suite(suite) if isinstance(suite, str) else suite
