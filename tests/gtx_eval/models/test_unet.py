import torch

from gtx_eval.models.unet import UNet


def test_unet_has_specified_block_widths():
    with torch.device("meta"):
        model = UNet(9)
    assert [block[2].out_channels for block in (*model.down, *model.up)] == [64, 128, 256, 512, 1024, 512, 256, 128, 64]


def test_unet_preserves_spatial_size_of_odd_input():
    assert UNet(9, width=2)(torch.zeros(3, 9, 20, 7)).shape == (3, 20, 7)
