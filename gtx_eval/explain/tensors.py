"""Per-sample operations on batched tensors."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

EPSILON = 1e-8


def reshape_per_sample(values: Tensor, batch: Tensor) -> Tensor:
    """Reshape one value per sample so that it broadcasts against `batch`."""
    return values.reshape(-1, *[1] * (batch.dim() - 1))


def repeat_sample(batch: Tensor, count: int) -> Tensor:
    """Return a view that repeats a batch of one sample `count` times."""
    return batch.expand(count, *batch.shape[1:])


def select_rows(batch: Tensor, indices: Tensor) -> Tensor:
    """Return the rows at `indices`. The only row of a batch applies to all samples, and is not copied."""
    return repeat_sample(batch, len(indices)) if len(batch) == 1 else batch.index_select(0, indices)


def add_rows(totals: Tensor, indices: Tensor, values: Tensor) -> None:
    """Add each row of `values` to the row of `totals` at the matching index, in a deterministic order."""
    if totals.is_cpu:
        totals.index_add_(0, indices, values)
    else:
        # On a GPU, `index_add_` adds to a repeated index in an arbitrary order.
        totals.index_put_((indices,), values, accumulate=True)


def rebatch(blocks: Iterable[tuple[Tensor, ...]], batch_size: int) -> Iterator[tuple[Tensor, ...]]:
    """Regroup a stream of tuples of equally long tensors into tuples of `batch_size` rows. The last may have fewer."""
    pending: list[tuple[Tensor, ...]] = []
    row_count = 0
    for block in blocks:
        pending.append(block)
        row_count += len(block[0])
        if row_count >= batch_size:
            columns = (torch.cat(column).split(batch_size) for column in zip(*pending, strict=True))
            pending = list(zip(*columns, strict=True))
            yield from pending[: row_count // batch_size]
            del pending[: row_count // batch_size]
            row_count %= batch_size
    if pending:
        yield tuple(torch.cat(column) for column in zip(*pending, strict=True))


def compute_relative_difference(halves: Tensor) -> Tensor:
    """Divide the distance between the two vectors of (..., 2, length) by their mean norm. Two zero vectors give 0."""
    distance: Tensor = halves.diff(dim=-2)[..., 0, :].norm(dim=-1)
    mean_norm: Tensor = halves.norm(dim=-1).mean(-1)
    return distance / mean_norm.clamp_min(torch.finfo(halves.dtype).tiny)


def mix_samples(first: Tensor, second: Tensor, coefficients: Tensor) -> Tensor:
    """Return `coefficients * first + (1 - coefficients) * second`, with one coefficient per sample."""
    return torch.lerp(second, first, reshape_per_sample(coefficients.to(first), first))


def normalize_attributions(attributions: Tensor, *, signed: bool) -> Tensor:
    """Scale each sample to [0, 1], or if `signed`, divide it by its maximum magnitude. Constants stay finite."""
    if not signed:
        attributions = attributions - reshape_per_sample(attributions.flatten(1).amin(1), attributions)
    return attributions / reshape_per_sample(attributions.abs().flatten(1).amax(1) + EPSILON, attributions)
