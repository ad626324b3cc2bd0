"""The U-Net of Li et al. (2023), for a value in each cell of a patch."""

import torch
from torch import Tensor, nn

_LEVEL_COUNT = 5


def _make_convolution_block(in_channels: int, out_channels: int) -> nn.Sequential:
    first = nn.Conv2d(in_channels, out_channels, 3, padding=1)
    second = nn.Conv2d(out_channels, out_channels, 3, padding=1)
    for layer in (first, second):
        # Nothing normalises the activations, so under torch's default they would vanish from level to level.
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))


class UNet(nn.Module):
    """Maps (batch, channels, height, width) to (batch, height, width). The width doubles at each level."""

    def __init__(self, channels: int, width: int = 64, dropout: float = 0.0) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(_LEVEL_COUNT)]
        decoder_widths = widths[-2::-1]
        self.down = nn.ModuleList(map(_make_convolution_block, [channels, *widths[:-1]], widths, strict=True))
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(2 * level_width, level_width, 2, stride=2) for level_width in decoder_widths
        )
        self.up = nn.ModuleList(_make_convolution_block(2 * level_width, level_width) for level_width in decoder_widths)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Conv2d(width, 1, 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, patches: Tensor) -> Tensor:
        height, width = patches.shape[2:]
        multiple = 2 ** (_LEVEL_COUNT - 1)
        padded = nn.functional.pad(patches, (0, -width % multiple, 0, -height % multiple))
        skip_connections = [self.down[0](padded.contiguous(memory_format=torch.channels_last))]
        for block in self.down[1:]:
            skip_connections.append(block(nn.functional.max_pool2d(skip_connections[-1], 2)))
        activations = skip_connections.pop()
        for upsample, block in zip(self.enlarge, self.up, strict=True):
            activations = block(torch.cat([skip_connections.pop(), upsample(activations)], dim=1))
        outputs: Tensor = self.head(self.dropout(activations))
        return outputs[:, 0, :height, :width]
