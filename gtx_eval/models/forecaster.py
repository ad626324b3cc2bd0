"""A linear forecaster of sensor readings, whose errors are an anomaly score. It is fitted in closed form."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gtx_eval.models.series import MIN_STD

_MIN_ERROR_STD = 0.001  # for sensors with a range of about 1
_MIN_SCORE_SPREAD = 0.01
_FIT_BATCH_SIZE = 128


@dataclass(frozen=True, kw_only=True)
class ForecasterConfig:
    """The forecaster's settings, selected on validation data.

    Attributes:
        history: The number of rows before a window whose median is subtracted from it.
        lag: The distance, in rows, of the earlier row from which a reading is predicted.
        ridge: The L2 penalty of the regression, on standardised readings.
    """

    history: int = 30
    lag: int = 10
    ridge: float = 0.003


class Forecaster(nn.Module):
    """Predicts each reading from the other sensors in its row, and from all sensors `lag` rows earlier.

    It takes (batch, time, sensors) windows minus their recent median. Its output, of shape (batch,), is the root mean
    square of the standardised prediction errors, rescaled so that the median normal window scores 0 and the 90th
    percentile scores 1.
    """

    score_offset: Tensor
    score_scale: Tensor

    def __init__(self, sensor_count: int, config: ForecasterConfig) -> None:
        super().__init__()
        self.config = config
        self.errors = nn.Linear(2 * sensor_count, sensor_count, bias=False)
        nn.init.eye_(self.errors.weight)
        self.register_buffer("score_offset", torch.zeros(1))
        self.register_buffer("score_scale", torch.ones(1))

    def forward(self, windows: Tensor) -> Tensor:
        return (self._compute_error_rms(windows) - self.score_offset) / self.score_scale

    @torch.no_grad()
    def fit(self, normal_windows: Tensor) -> None:
        """Solve the ridge regressions of all sensors with one matrix inverse, and calibrate the score."""
        sensor_count = self.errors.out_features
        batches = normal_windows.split(_FIT_BATCH_SIZE)
        moments = torch.zeros(2 * sensor_count, 2 * sensor_count, dtype=torch.float64)
        for batch in batches:
            rows = self._append_lagged_rows(batch).flatten(0, 1).double()
            moments += rows.T @ rows
        moments /= normal_windows.shape[:2].numel()

        variances = moments.diagonal()[:sensor_count].clamp_min(MIN_STD**2).repeat(2)
        precision = torch.linalg.inv(moments + torch.diag(self.config.ridge * variances))
        # A row of the precision matrix, divided by its diagonal entry, maps readings to that regression's error.
        weights = (precision / precision.diagonal()[:, None])[:sensor_count]
        error_stds = ((weights @ moments) * weights).sum(1).clamp_min(_MIN_ERROR_STD**2).sqrt()
        self.errors.weight.copy_(weights / error_stds[:, None])

        device = self.score_offset.device
        error_rms = torch.cat([self._compute_error_rms(batch.to(device)) for batch in batches])
        self.score_offset.copy_(error_rms.quantile(0.5))
        self.score_scale.copy_((error_rms.quantile(0.9) - self.score_offset).clamp_min(_MIN_SCORE_SPREAD))

    def _append_lagged_rows(self, windows: Tensor) -> Tensor:
        """Append the row `lag` steps earlier to each row. Before the window it is 0, which is the recent median."""
        lagged_rows = nn.functional.pad(windows, (0, 0, self.config.lag, 0))[:, : windows.shape[1]]
        return torch.cat([windows, lagged_rows], dim=2)

    def _compute_error_rms(self, windows: Tensor) -> Tensor:
        errors = self.errors(self._append_lagged_rows(windows)).flatten(1)
        # Unlike a square root, the norm has a finite gradient at 0, which is the baseline.
        error_rms: Tensor = torch.linalg.vector_norm(errors, dim=1) / errors.shape[1] ** 0.5
        return error_rms
