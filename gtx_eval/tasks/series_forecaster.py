"""The benchmark's `forecaster`: one `Forecaster` for each domain, fitted to its normal training windows."""

from dataclasses import replace

import numpy as np
from torch import nn

from gtx_eval.models.forecaster import Forecaster, ForecasterConfig
from gtx_eval.tasks.domain_models import DomainModels, select_domain_model
from gtx_eval.tasks.sampling import select_evenly_spaced
from gtx_eval.tasks.series import SeriesSplit, predict_windows
from gtx_eval.tasks.support import ModelSpec
from hub_datasets.errors import InvalidInputError

_MAX_FIT_WINDOWS = 2000  # of all domains together
_MIN_FIT_WINDOWS_PER_DOMAIN = 250
_MAX_FIT_ROWS_PER_DOMAIN = 200_000


def make_forecaster_spec(config: ForecasterConfig) -> ModelSpec[SeriesSplit]:
    """Create the spec of a forecaster with these settings."""

    def build(split: SeriesSplit) -> nn.Module:
        manifest = split.samples.manifest
        return DomainModels({domain: Forecaster(len(manifest.feature_names), config) for domain in manifest.domains})

    return ModelSpec[SeriesSplit](
        build=build,
        training_configs=None,
        fit=_fit_forecasters,
        predict=predict_windows,
        configure_inputs=lambda input_config: replace(input_config, history=config.history),
    )


def _fit_forecasters(model: nn.Module, train: SeriesSplit, validation: SeriesSplit | None) -> None:
    """Fit each domain's forecaster. A domain without normal training windows uses those of all domains."""
    samples = train.samples
    input_config = samples.input_config
    normal_indices = samples.find_normal_windows(input_config.history)
    if not len(normal_indices):
        raise InvalidInputError(
            f"forecaster needs {input_config.history + input_config.window} consecutive normal training rows: "
            "lower --window"
        )
    domains = samples.manifest.domains
    max_count = min(
        max(_MAX_FIT_WINDOWS // len(domains), _MIN_FIT_WINDOWS_PER_DOMAIN),
        max(_MAX_FIT_ROWS_PER_DOMAIN // input_config.window, 1),
    )
    positions_by_domain = samples.table["domain"].iloc[normal_indices].to_frame().groupby("domain").indices
    for domain in domains:
        indices = normal_indices[positions_by_domain.get(domain, np.s_[:])]
        forecaster = select_domain_model(model, domain)
        assert isinstance(forecaster, Forecaster)
        forecaster.fit(train.inputs(select_evenly_spaced(indices, max_count)))
