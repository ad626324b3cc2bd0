"""A linear head on frozen features, fitted by L2-regularised logistic regression."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
lazy from sklearn.linear_model import LogisticRegression

from hub_datasets.errors import InvalidInputError

L2_PENALTIES = (10.0, 1.0, 0.1, 0.01, 0.001)
DEFAULT_L2_PENALTY = 0.1
_GRADIENT_TOLERANCE = 1e-9
_MAX_NEWTON_STEPS = 200
# This fraction of the mean variance is added to each feature's, so that rounding errors are not amplified.
_VARIANCE_FLOOR = 0.01


def require_two_classes(class_count: int) -> None:
    """Raise `InvalidInputError` if `class_count`, the number of classes in the training split, is under 2."""
    if class_count < 2:
        raise InvalidInputError("a supervised model needs two classes in the training split, which has one")


def fit_linear_head(
    features: Tensor,
    labels: Tensor,
    n_classes: int,
    validation: tuple[Tensor, Tensor] | None = None,
    *,
    l2_penalties: Sequence[float] = L2_PENALTIES,
) -> nn.Linear:
    """Minimise the class-balanced mean cross-entropy plus `penalty / 2` times the squared norm of the weights.

    The penalty applies to standardised features. The minimum is unique and is found in float64 by Newton's method, so
    the result does not depend on a seed or on the order of the rows. No random generator is used.

    Args:
        features: Training features, of shape (samples, width).
        labels: Their classes, of shape (samples,).
        n_classes: The number of outputs. A class without training samples is never predicted.
        validation: Features and labels whose class-balanced cross-entropy selects one of `l2_penalties`. If it is None
            or has a single class, `DEFAULT_L2_PENALTY` applies.
        l2_penalties: The candidate penalties, in decreasing order.

    Returns:
        A float32 layer on the CPU that maps unstandardised features to logits.

    Raises:
        InvalidInputError: `labels` has one class, or `features` is not finite.
    """
    require_two_classes(len(labels.unique()))
    if not features.isfinite().all():
        raise InvalidInputError("the backbone's features must be finite, got NaN or infinity")
    if validation is None or len(validation[1].unique()) < 2:
        validation = None
        l2_penalties = (DEFAULT_L2_PENALTY,)

    values = features.detach().cpu().double().numpy()
    mean = values.mean(0)
    variance = values.var(0)
    scale = np.sqrt(variance + (_VARIANCE_FLOOR * variance.mean() or 1.0))
    standardized = (values - mean) / scale
    solver = LogisticRegression(
        solver="newton-cg",
        class_weight="balanced",
        tol=_GRADIENT_TOLERANCE,
        max_iter=_MAX_NEWTON_STEPS,
        warm_start=True,
    )
    heads = []
    for penalty in l2_penalties:
        solver.set_params(alpha=penalty * len(values)).fit(standardized, labels.cpu().numpy())
        weight = solver.coef_ / scale
        heads.append(_make_head(weight, solver.intercept_ - weight @ mean, solver.classes_, n_classes))
    if validation is None:
        return heads[0]
    return min(heads, key=lambda head: _compute_balanced_loss(head, *validation))


def _make_head(
    weight: NDArray[np.float64], bias: NDArray[np.float64], classes: NDArray[np.int64], n_classes: int
) -> nn.Linear:
    """Create a layer whose logits of `classes` sum to 0, so that one always exceeds the other classes' constant -1."""
    parameters = np.column_stack([weight, bias])
    if len(classes) == 2:
        parameters = np.concatenate([np.zeros_like(parameters), parameters])
    all_parameters = torch.zeros(n_classes, parameters.shape[1])
    all_parameters[:, -1] = -1
    all_parameters[classes] = torch.from_numpy(parameters - parameters.mean(0)).float()
    head = nn.Linear(weight.shape[1], n_classes, device="meta")
    head.weight = nn.Parameter(all_parameters[:, :-1].clone())
    head.bias = nn.Parameter(all_parameters[:, -1].clone())
    return head


@torch.no_grad()
def _compute_balanced_loss(head: nn.Linear, features: Tensor, labels: Tensor) -> float:
    labels = labels.cpu()
    class_weights = 1 / labels.bincount(minlength=head.out_features).clamp_min(1).double()
    return float(nn.functional.cross_entropy(head(features.cpu().float()).double(), labels, class_weights))
