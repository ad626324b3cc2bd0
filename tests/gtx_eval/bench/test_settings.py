"""The precedence among a run's options, its preset and its models' limits."""

from gtx_eval.bench.settings import make_run_settings
from gtx_eval.tasks import ModelSpec, get_modality_adapter

SUPPORT = get_modality_adapter("image").benchmark
OPTIONS = {"seed": 0}


def test_make_run_settings_lowers_only_default_sizes_to_limits_of_models():
    slow_model = ModelSpec(build=None, training_configs=None, presets={"quick": {"samples": 3, "judged": 10**6}})
    settings = make_run_settings(SUPPORT, "quick", OPTIONS, [slow_model])
    assert (settings.sample_count, settings.evaluation_sample_count) == (3, 200)
    assert make_run_settings(SUPPORT, "quick", OPTIONS | {"samples": 9}, [slow_model]).sample_count == 9


def test_make_run_settings_draws_normal_samples_for_aupimo():
    assert make_run_settings(SUPPORT, "quick", OPTIONS | {"metrics": ["f1"]}).negative_fraction == 0
    assert make_run_settings(SUPPORT, "quick", OPTIONS | {"metrics": ["aupimo"]}).negative_fraction is None
