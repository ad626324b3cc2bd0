"""The division of a model's explained samples among jobs."""

from dataclasses import dataclass

from gtx_eval.bench.evaluation.explained_samples import ExplainedSamples
from gtx_eval.tasks import Indices, split_into_batches

# It is fixed, and not derived from free memory, so that cache keys are stable.
_ACCELERATOR_JOB_SIZE_FACTOR = 16


@dataclass(frozen=True, kw_only=True)
class SampleBatch:
    """The samples of one job, which share a checkpoint.

    Attributes:
        split_index: The index of their domain and fold.
        indices: Their indices in that split.
        positions: Their positions in `ExplainedSamples.table`.
        ids: Their ids.
    """

    split_index: int
    indices: Indices
    positions: Indices
    ids: list[str]


def scale_job_size(cpu_job_size: int, device: str) -> int:
    """Return the number of samples in a job on `device` that runs no user's method."""
    return cpu_job_size if device == "cpu" else cpu_job_size * _ACCELERATOR_JOB_SIZE_FACTOR


def split_samples(samples: ExplainedSamples, positions: Indices, batch_size: int) -> list[SampleBatch]:
    """Divide the samples at `positions` into batches. Increasing positions keep their order."""
    batches = []
    for split_index, rows in samples.table.iloc[positions].groupby("split_index"):
        for batch_positions in split_into_batches(rows.index.to_numpy(), batch_size):
            batch_rows = rows.loc[batch_positions]
            batch = SampleBatch(
                split_index=int(split_index),
                indices=batch_rows["sample_index"].to_numpy(),
                positions=batch_positions,
                ids=batch_rows["id"].tolist(),
            )
            batches.append(batch)
    return batches
