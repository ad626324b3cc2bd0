"""Detectors for windows of shape (batch, time, sensors)."""

import torch
from torch import Tensor, nn

MIN_STD = 0.01
_EIGENVALUE_EPSILON = 0.01


class Whitening(nn.Module):
    """A fixed linear map that gives normal rows unit variance and no correlation, so that training converges."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, normal_rows: Tensor) -> None:
        super().__init__()
        rows = normal_rows.double()
        mean = rows.mean(0)
        std = rows.std(0, correction=0).clamp_min(MIN_STD)
        z_scores = (rows - mean) / std
        eigenvalues, eigenvectors = torch.linalg.eigh(z_scores.T @ z_scores / len(z_scores))
        matrix = eigenvectors * (eigenvalues + _EIGENVALUE_EPSILON).rsqrt() @ eigenvectors.T / std[:, None]
        self.register_buffer("mean", mean.float())
        self.register_buffer("matrix", matrix.float())

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) @ self.matrix


class LogisticRegression(nn.Module):
    """A linear model of a window's last row."""

    def __init__(self, normal_rows: Tensor) -> None:
        super().__init__()
        self.whiten = Whitening(normal_rows)
        self.head = nn.Linear(normal_rows.shape[1], 2)

    def forward(self, windows: Tensor) -> Tensor:
        logits: Tensor = self.head(self.whiten(windows[:, -1]))
        return logits


class LSTMClassifier(nn.Module):
    """The paper's detector: three layers of 128 units, with a linear head on the last time step."""

    def __init__(self, normal_rows: Tensor, width: int = 128, layer_count: int = 3, dropout: float = 0.0) -> None:
        super().__init__()
        self.whiten = Whitening(normal_rows)
        self.lstm = nn.LSTM(normal_rows.shape[1], width, layer_count, batch_first=True, dropout=dropout)
        self.head = nn.Linear(width, 2)

    def forward(self, windows: Tensor) -> Tensor:
        rows = self.whiten(windows)
        # Readings are not clipped, and an outlier with a z-score of 1000 would saturate every gate.
        compressed_rows = rows * (1 + rows.square()).sqrt().rsqrt()
        hidden_states, _ = self.lstm(compressed_rows)
        logits: Tensor = self.head(hidden_states[:, -1])
        return logits
