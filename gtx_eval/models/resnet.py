"""Pretrained image classifiers, for inputs normalised with ImageNet's mean and standard deviation."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
lazy from transformers import ResNetModel

RESNET_18 = "microsoft/resnet-18"
RESNET_50 = "microsoft/resnet-50"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """A ResNet's stem and first `depth` stages, with frozen batch-norm statistics. Returns each stage's output."""

    def __init__(self, name: str = RESNET_18, depth: int = 4) -> None:
        super().__init__()
        pretrained = ResNetModel.from_pretrained(name)
        self.stem = pretrained.embedder
        self.stages: nn.ModuleList = pretrained.encoder.stages[:depth]
        self.widths = pretrained.config.hidden_sizes[:depth]
        self.to(memory_format=torch.channels_last).eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that the batch-norm statistics do not change."""
        return super().train(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        activations = [self.stem(images.contiguous(memory_format=torch.channels_last))]
        for stage in self.stages:
            activations.append(stage(activations[-1]))
        return activations[1:]

    def freeze(self) -> None:
        """Fold each batch norm into its convolution, and freeze the weights. The function stays the same."""
        for block in list(self.modules()):
            norm = getattr(block, "normalization", None)
            convolution = getattr(block, "convolution", None)
            if isinstance(norm, nn.BatchNorm2d) and isinstance(convolution, nn.Conv2d):
                block.convolution = fuse_conv_bn_eval(convolution, norm)
                block.normalization = nn.Identity()
                if isinstance(getattr(block, "activation", None), nn.ReLU):
                    block.activation = nn.ReLU(inplace=True)
        self.requires_grad_(False)


class ResNetClassifier(nn.Module):
    """Average pooling and a linear head on a pretrained ResNet."""

    def __init__(self, n_classes: int = 2, name: str = RESNET_18, dropout: float = 0.0) -> None:
        super().__init__()
        self.backbone = Backbone(name)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(self.backbone.widths[-1], n_classes)

    @property
    def layer(self) -> nn.Module:
        """The layer for Grad-CAM."""
        return self.backbone.stages[-1]

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.backbone(images)[-1])

    def classify(self, activations: Tensor) -> Tensor:
        """Compute the logits from the last stage's activations."""
        logits: Tensor = self.head(self.dropout(activations.mean((2, 3))))
        return logits
