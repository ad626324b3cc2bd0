"""Series detectors that differ between the domains of a config."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Never

from torch import Tensor, nn

from gtx_eval.tasks.base import PreparedSplit
from gtx_eval.tasks.user_models import probe_output_shape
from hub_datasets.errors import InvalidInputError

type UserDetector = nn.Module | Mapping[str, nn.Module]

_CLASS_COUNT = 2


class DomainModels(nn.Module):
    """One module for each domain, which `models[domain]` returns. Unlike `nn.ModuleDict`, it allows any name."""

    def __init__(self, models: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.models = nn.ModuleList(models.values())
        self._indices = {domain: index for index, domain in enumerate(models)}

    def __getitem__(self, domain: str) -> nn.Module:
        if domain not in self._indices:
            raise InvalidInputError(f"`domain` must be one of {list(self._indices)}, got {domain!r}")
        return self.models[self._indices[domain]]

    def forward(self, windows: Tensor) -> Never:
        example = next(iter(self._indices))
        raise InvalidInputError(f"this model has a module for each domain: call one, such as model[{example!r}]")


class _SelectedOutput(nn.Module):
    """The output of `network` at `index`."""

    def __init__(self, network: nn.Module, index: int) -> None:
        super().__init__()
        self.network = network
        self.index = index

    def forward(self, windows: Tensor) -> Tensor:
        outputs: Tensor = self.network(windows)
        return outputs.flatten(1)[:, self.index]


def select_domain_model(model: nn.Module, domain: str) -> nn.Module:
    """Return the module that scores the windows of `domain`."""
    return model[domain] if isinstance(model, DomainModels) else model


def copy_user_detector(detector: UserDetector, split: PreparedSplit) -> nn.Module:
    """Copy a user's trained detector, after checking that it gives every window of `split` a score or two logits.

    Args:
        detector: A module, which may have one output for each domain, or a mapping from domain to module.
        split: The split that is explained.
    """
    if isinstance(detector, Mapping | nn.ModuleDict):
        return _copy_domain_mapping(dict(detector.items()), split)
    model = deepcopy(detector).float()
    domains = split.samples.manifest.domains
    output_count = _count_outputs(model, split)
    if output_count <= _CLASS_COUNT:
        return model
    if output_count != len(domains):
        raise InvalidInputError(
            f"model must return one score, {_CLASS_COUNT} class logits or a score for each of the {len(domains)} "
            f"domains, got {output_count} outputs for each window"
        )
    return DomainModels({domain: _SelectedOutput(model, index) for index, domain in enumerate(domains)})


def _copy_domain_mapping(modules: Mapping[str, object], split: PreparedSplit) -> DomainModels:
    models = {}
    supplied_domains = modules.keys() & set(split.samples.manifest.domains)
    for domain in sorted(supplied_domains.union(split.table["domain"].unique())):
        module = modules.get(domain)
        if not isinstance(module, nn.Module):
            actual = type(module).__name__ if domain in modules else f"only the keys {list(modules)}"
            raise InvalidInputError(f"model must have a trained torch module for the domain {domain!r}, got {actual}")
        models[domain] = deepcopy(module).float()
        output_count = _count_outputs(models[domain], split)
        if output_count > _CLASS_COUNT:
            raise InvalidInputError(
                f"the module of {domain!r} must return one score or {_CLASS_COUNT} class logits, "
                f"got {output_count} outputs for each window"
            )
    return DomainModels(models)


def _count_outputs(model: nn.Module, split: PreparedSplit) -> int:
    return math.prod(probe_output_shape(model, split))
