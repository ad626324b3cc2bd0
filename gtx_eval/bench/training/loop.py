"""The training loop."""

import math
from collections.abc import Callable

import torch
from torch import nn

from gtx_eval.tasks import Objective, TrainingConfig
from hub_datasets.errors import InvalidInputError


def fit(
    model: nn.Module, objective: Objective, config: TrainingConfig, report_progress: Callable[[float], None]
) -> float:
    """Train with Adam, and leave the model at its lowest validation loss.

    Args:
        model: The model, which is changed in place.
        objective: Its training and validation losses.
        config: The schedule.
        report_progress: Called with each step's fraction of the training.

    Returns:
        The lowest validation loss.

    Raises:
        InvalidInputError: The validation loss was never finite.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, config.learning_rate, fused=True)
    validation_steps = {
        math.ceil(config.steps * (index + 1) / config.validation_count) for index in range(config.validation_count)
    }
    best_loss = math.inf
    best_state = None
    for step in range(1, config.steps + 1):
        if step == config.optimizer_reset_step:
            optimizer.state.clear()
        model.train()
        optimizer.zero_grad()
        objective.compute_training_loss().backward()
        if config.max_gradient_norm:
            nn.utils.clip_grad_norm_(parameters, config.max_gradient_norm)
        optimizer.step()
        if step in validation_steps:
            model.eval()
            with torch.no_grad():
                loss = objective.compute_validation_loss()
            if loss < best_loss:
                best_loss = loss
                best_state = {name: value.clone() for name, value in model.state_dict().items()}
        report_progress(1 / config.steps)
    if best_state is None:
        raise InvalidInputError("training diverged: the validation loss was never finite")
    model.load_state_dict(best_state)
    return best_loss
