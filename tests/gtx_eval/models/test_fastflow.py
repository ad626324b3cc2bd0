import torch
from torch import nn

from gtx_eval.models.fastflow import FlowStep


def test_flow_step_log_determinant_matches_jacobian():
    torch.manual_seed(0)
    step = FlowStep(4)
    activations = 5 * torch.randn(1, 4, 3, 3)
    nn.init.normal_(step.log_gain)
    jacobian = torch.autograd.functional.jacobian(lambda x: step(x)[0], activations).reshape(36, 36)
    torch.testing.assert_close(step(activations)[1][0].detach(), jacobian.slogdet().logabsdet, atol=1e-4, rtol=1e-4)
