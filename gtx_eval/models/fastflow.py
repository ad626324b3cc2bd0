"""FastFlow (Yu et al., 2021): normalising flows over a frozen ResNet's activations, fitted to defect-free images."""

import torch
from torch import Tensor, nn

from gtx_eval.models.resnet import RESNET_18, Backbone
from hub_datasets.errors import InvalidInputError

_STRIDES = (4, 8, 16)
_FLOW_STEP_COUNT = 8
_MAX_LOG_SCALE = 2.0
_TOP_FRACTION = 0.05


class FlowStep(nn.Module):
    """An affine coupling over half the channels, a per-channel affine map and a fixed permutation."""

    permutation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        half_channels = channels // 2
        self.subnet = nn.Sequential(
            nn.Conv2d(half_channels, half_channels, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(half_channels, channels, 3, padding=1),
        )
        self.log_gain = nn.Parameter(torch.zeros(channels))
        self.offset = nn.Parameter(torch.zeros(channels))
        self.register_buffer("permutation", torch.eye(channels)[torch.randperm(channels)])

    def forward(self, activations: Tensor) -> tuple[Tensor, Tensor]:
        unchanged, transformed = activations.chunk(2, dim=1)
        log_scale, shift = self.subnet(unchanged).chunk(2, dim=1)
        log_scale = _MAX_LOG_SCALE * torch.tanh(0.1 * log_scale)
        coupled = torch.cat([unchanged, torch.addcmul(0.1 * shift, transformed, log_scale.exp())], dim=1)
        # One 1 x 1 convolution scales, shifts and permutes faster than three passes over memory.
        weight = (self.permutation * self.log_gain.exp())[:, :, None, None]
        log_determinant = log_scale.sum((1, 2, 3)) + self.log_gain.sum() * activations[0, 0].numel()
        return nn.functional.conv2d(coupled, weight, self.offset), log_determinant


class Flow(nn.Module):
    """Maps one stage's activations to latent values, and returns those with the log-determinant."""

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm([height, width, channels])
        self.steps = nn.ModuleList(FlowStep(channels) for _ in range(_FLOW_STEP_COUNT))

    def forward(self, activations: Tensor) -> tuple[Tensor, Tensor]:
        latent = self.norm(activations.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        total = latent.new_zeros(len(latent))
        for step in self.steps:
            latent, log_determinant = step(latent)
            total = total + log_determinant
        return latent, total


class FastFlow(nn.Module):
    """An anomaly detector whose single output is the mean of the highest 5% of the anomaly map."""

    def __init__(self, input_shape: tuple[int, int] = (256, 256), name: str = RESNET_18) -> None:
        super().__init__()
        height, width = input_shape
        if height % _STRIDES[-1] or width % _STRIDES[-1]:
            raise InvalidInputError(
                f"image_size (--image-size) must be a multiple of {_STRIDES[-1]} for fastflow, got {height}"
            )
        self.backbone = Backbone(name, depth=len(_STRIDES))
        self.backbone.freeze()
        scales = zip(self.backbone.widths, _STRIDES, strict=True)
        self.flows = nn.ModuleList(Flow(channels, height // stride, width // stride) for channels, stride in scales)
        for module in self.flows.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)

    @property
    def layer(self) -> nn.Module:
        """The layer for Grad-CAM."""
        return self.backbone.stages[-1]

    def forward(self, images: Tensor) -> Tensor:
        scores = self.compute_anomaly_map(images).flatten(1)
        return scores.topk(max(1, int(_TOP_FRACTION * scores.shape[1]))).values.mean(1, keepdim=True)

    def compute_anomaly_map(self, images: Tensor) -> Tensor:
        """Return anomaly scores between 0 and 1, of shape (batch, height / 4, width / 4)."""
        map_shape = [side // _STRIDES[0] for side in images.shape[2:]]
        maps = []
        for flow, activations in zip(self.flows, self.backbone(images), strict=True):
            scores = 1 - torch.exp(-0.5 * flow(activations)[0].square().mean(1, keepdim=True))
            maps.append(nn.functional.interpolate(scores, map_shape, mode="bilinear"))
        return torch.stack(maps).mean(0)[:, 0]

    def compute_loss(self, activations: list[Tensor]) -> Tensor:
        """Compute the negative log-likelihood per element of the backbone's output, up to a constant."""
        outputs = [flow(stage) for flow, stage in zip(self.flows, activations, strict=True)]
        total = sum(0.5 * latent.square().sum() - log_determinant.sum() for latent, log_determinant in outputs)
        return torch.as_tensor(total) / sum(stage.numel() for stage in activations)
