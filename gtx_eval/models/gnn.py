"""A small message-passing network on dense adjacency, which suits molecules."""

import torch
from torch import Tensor, nn


class MessagePassing(nn.Module):
    """Takes `nodes` (batch, nodes, features) and `adjacency` (batch, edge features, nodes, nodes).

    `present` (batch, nodes) is false for padding. The output is a sum over nodes.
    """

    def __init__(
        self, n_features: int, n_edge_features: int, n_classes: int = 2, width: int = 64, layer_count: int = 3
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(n_features, width)
        self.updates = nn.ModuleList(
            nn.Sequential(nn.Linear((n_edge_features + 1) * width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(layer_count)
        )
        self.head = nn.Linear(width, n_classes)

    def forward(self, nodes: Tensor, adjacency: Tensor, present: Tensor) -> Tensor:
        batch_size, node_count, _ = nodes.shape
        identity = torch.eye(node_count, dtype=adjacency.dtype, device=adjacency.device).expand(batch_size, -1, -1)
        # With a row for each receiver and edge feature, one product gives each node's state followed by its messages.
        aggregation = torch.cat([identity[:, :, None], adjacency.transpose(1, 2)], dim=2).flatten(1, 2)
        state = self.embed(nodes)
        for update in self.updates:
            state = state + update((aggregation @ state).view(batch_size, node_count, -1))
        logits: Tensor = self.head((state * present[..., None]).sum(1))
        return logits
