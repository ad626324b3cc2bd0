"""Finding parts of a model behind the wrappers that adapters put around it."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
lazy from transformers import PreTrainedModel

lazy from hub_datasets.errors import InvalidInputError, suggest_name


def find_transformers(model: object) -> list[PreTrainedModel]:
    """Return the transformers models within `model`, outermost first, without importing transformers."""
    modules = model.modules() if isinstance(model, nn.Module) else []
    return [module for module in modules if hasattr(type(module), "set_attn_implementation")]


@contextmanager
def use_eager_transformers(model: object) -> Iterator[None]:
    """Compute attention from separate operations within this context, since fused kernels hide its weights."""
    implementations = {network: network.config._attn_implementation for network in find_transformers(model)}
    fused = {network: name for network, name in implementations.items() if name not in (None, "eager")}
    try:
        for network in fused:
            network.set_attn_implementation("eager")
        yield
    finally:
        for network, name in fused.items():
            network.set_attn_implementation(name)


def find_layer(model: nn.Module, name: str) -> nn.Module:
    """Return the submodule with a dotted `name`, which is relative to `model` or to a `network` that it wraps.

    Raises:
        InvalidInputError: There is no such submodule.
    """
    layers: dict[str, nn.Module] = {}
    for network in _iterate_wrapped_networks(model):
        layers |= dict(network.named_modules(remove_duplicate=False))
    if name not in layers:
        names = [layer_name for layer_name in layers if layer_name and not layer_name.startswith("network")]
        hint = suggest_name(name, names) or f" Its outer layers are: {', '.join(sorted(names, key=len)[:8])}."
        raise InvalidInputError(f"`layer` must name a submodule of the model, got {name!r}.{hint}")
    return layers[name]


def _iterate_wrapped_networks(model: object) -> Iterator[nn.Module]:
    while isinstance(model, nn.Module):
        yield model
        model = getattr(model, "network", None)
