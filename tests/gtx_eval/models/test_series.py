import torch

from gtx_eval.models.series import Whitening


def test_whitening_decorrelates_with_constant_sensor():
    torch.manual_seed(0)
    rows = torch.randn(5000, 3) @ torch.tensor([[1.0, 0.8, 0], [0, 0.6, 0], [0, 0, 0]]) + 7
    torch.testing.assert_close(Whitening(rows)(rows).T.cov(), torch.diag(torch.tensor([1.0, 1, 0])), atol=0.05, rtol=0)
