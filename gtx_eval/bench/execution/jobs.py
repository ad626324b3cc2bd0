"""A job, its identifier and its result, and how a process executes one."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.execution.cache import Arrays
from gtx_eval.bench.execution.isolation import use_reproducible_kernels
from gtx_eval.scoring.errors import ScoringError
from hub_datasets.errors import GtxError

type ProgressCallback = Callable[[float], None]
type JobFunction = Callable[[RunContext, Arrays, ProgressCallback], Arrays]

# Jobs share the global random generators, so a worker's threads execute them serially.
_JOB_LOCK = threading.Lock()


class Stage(StrEnum):
    """What a job computes."""

    TRAINING = "training"
    QUALITY = "quality"
    PROBE = "probe"
    ATTRIBUTION = "attribution"
    RANDOMIZATION = "randomization"
    DELETION = "deletion"
    PREDICTION = "prediction"


@dataclass(frozen=True)
class JobId:
    """Identifies the jobs that share a progress bar and fail together, such as the chunks of one method."""

    stage: Stage
    model: str
    method: str | None = None

    @property
    def label(self) -> str:
        """The text shown in progress bars and failure messages."""
        if self.method is None:
            return f"{self.model}: {self.stage}"
        if self.stage is not Stage.ATTRIBUTION:
            return f"{self.model}: {self.method}, {self.stage}"
        if self.method in Stage:
            return f"{self.model}: method {self.method}"
        return f"{self.model}: {self.method}"


@dataclass(frozen=True)
class Job:
    """One unit of cached work.

    Attributes:
        id: The stage, model and method that the job belongs to.
        path: The file that stores the result.
        function: Computes the result from the context, the weights and a callback that takes fractions of progress.
        checkpoint_path: The weights to pass to `function`, if any.
        is_provisional: Whether `function` runs a user's code, so that `path` serves only to resume an interrupted run.
    """

    id: JobId
    path: Path
    function: JobFunction
    checkpoint_path: Path | None = None
    is_provisional: bool = False


@dataclass(frozen=True)
class JobResult:
    """The arrays that a job computed, or its error. `is_interrupted` marks an error caused by a lost worker."""

    arrays: Arrays = field(default_factory=dict)
    error: str | None = None
    is_interrupted: bool = False


def describe_failure(error: BaseException) -> str:
    """Format an error as one line, or raise it if GTX_TRACEBACK is set."""
    if os.environ.get("GTX_TRACEBACK"):
        raise error
    return str(error) if isinstance(error, GtxError | ScoringError) else f"{type(error).__name__}: {error}"


def execute_job(
    function: JobFunction, context: RunContext, weights: Arrays, thread_count: int, report_progress: ProgressCallback
) -> JobResult:
    """Call `function` in this process, and capture its error."""
    with _JOB_LOCK, use_reproducible_kernels(thread_count):
        try:
            return JobResult(function(context, weights, report_progress))
        except (Exception, SystemExit) as error:
            return JobResult(error=describe_failure(error))
