import torch
from torch import nn

from gtx_eval.models.gnn import MessagePassing


def test_message_passing_ignores_padding():
    torch.manual_seed(0)
    model = MessagePassing(3, 2)
    nodes = torch.randn(1, 4, 3)
    adjacency = torch.rand(1, 2, 4, 4)
    padded = nn.functional.pad(nodes, (0, 0, 0, 2)), nn.functional.pad(adjacency, (0, 2, 0, 2))
    torch.testing.assert_close(model(*padded, torch.arange(6)[None] < 4), model(nodes, adjacency, torch.ones(1, 4)))
