"""The insertion score (iAUC) of an image classifier's maps."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import torch
lazy from scipy.ndimage import gaussian_filter
lazy from torch import Tensor, nn

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.arguments import to_finite_tensor
from gtx_eval.explain.faithfulness.curves import compute_curve_area, insertion_curves
lazy from hub_datasets.errors import InvalidInputError

_BLUR_KERNEL_SIZE = 11
_BLUR_SIGMA = 5


def _blur_images(images: Tensor) -> Tensor:
    channel_count = images.shape[1]
    impulse = np.pad([[1.0]], _BLUR_KERNEL_SIZE // 2)
    kernel = torch.from_numpy(gaussian_filter(impulse, _BLUR_SIGMA)).to(images).expand(channel_count, 1, -1, -1)
    return nn.functional.conv2d(images, kernel, padding=_BLUR_KERNEL_SIZE // 2, groups=channel_count)


def _to_pixel_attributions(attributions: Tensor, images: Tensor) -> Tensor:
    """Pool `attributions` over channels and resize them to (N, 1, H, W)."""
    original_shape = tuple(attributions.shape)
    if attributions.dim() == 3:
        attributions = attributions[:, None]
    if images.dim() != 4 or attributions.dim() != 4 or attributions.shape[1] not in (1, images.shape[1]):
        raise InvalidInputError(
            "`images` must have shape (N, channels, H, W) and `maps` shape (N, h, w), "
            f"got {tuple(images.shape)} and {original_shape}."
        )
    if attributions.shape[1] > 1:
        attributions = attributions.abs().sum(1, keepdim=True)
    return nn.functional.interpolate(attributions, images.shape[2:], mode="bilinear")


def iauc(
    model: Callable[[Tensor], Tensor],
    images: Tensor,
    maps: Tensor | ArrayLike | None = None,
    *,
    batch_size: int = 16,
    seed: int = 0,
) -> NDArray[np.float64]:
    """Compute the insertion score: the area under the predicted class's probability as a blurred image is restored.

    Args:
        model: Maps images to logits.
        images: A batch of shape (N, channels, H, W), normalised as the model expects.
        maps: Attributions of shape (N, h, w) or (N, 1, h, w), which are resized bilinearly, or with one map per
            channel, whose magnitudes are summed. None inserts pixels in random order, which is the control to report
            with the score.
        batch_size: The number of images in one forward pass.
        seed: The seed of the random order, and of the order of tied pixels.

    Returns:
        One score in [0, 1] per image. Higher is better.

    Raises:
        InvalidInputError: If an array is not finite or has an invalid shape, or the model has a single output.

    Example:
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 2))
        >>> iauc(model, torch.randn(4, 3, 32, 32), torch.rand(4, 8, 8)).shape
        (4,)
    """
    require_torch("iauc")
    images = to_finite_tensor(images, "`images`")
    if maps is None:
        maps = np.random.default_rng(seed).random((len(images), *images.shape[2:]))
    attributions = _to_pixel_attributions(to_finite_tensor(maps, "`maps`").cpu().double(), images)
    curves = insertion_curves(
        model, images, attributions, baselines=_blur_images(images), batch_size=batch_size, seed=seed
    )
    return compute_curve_area(curves)
