"""The models, model-free methods and presets for text."""

import functools
import statistics
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
from datasets import Dataset
from torch import nn
lazy from transformers import PreTrainedModel

from gtx_eval.models.language_model import is_encoder_decoder, is_language_model, load_language_model
from gtx_eval.models.text_probe import ProbeClassifier, load_backbone
from gtx_eval.models.transformer import (
    ensure_pad_token,
    has_question_answering_head,
    load_classifier,
    load_question_answering_model,
)
from gtx_eval.tasks.answers import score_answers, select_questions
from gtx_eval.tasks.base import FloatArray, Indices, InputConfig, PreparedSplit
from gtx_eval.tasks.classifier import predict_classes
from gtx_eval.tasks.prompts import make_default_template, validate_template
from gtx_eval.tasks.support import (
    BenchmarkSupport,
    ModalityAdapter,
    ModelChoice,
    ModelOptions,
    ModelPredictions,
    ModelSpec,
    Preset,
    TrainingConfig,
)
from gtx_eval.tasks.text import TextSplit
from gtx_eval.tasks.text_generation import PromptSplit
from gtx_eval.tasks.text_samples import find_words
from gtx_eval.tasks.text_training import fit_probe, make_objective
from gtx_eval.tasks.user_models import make_unknown_model_error
from hub_datasets import Manifest
from hub_datasets.errors import InvalidInputError
from hub_datasets.loaders.text import get_tokenizer

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_ROBERTA_BY_TASK = {
    "answering": "deepset/roberta-base-squad2",
    "classification": "FacebookAI/roberta-base",
    "detection": "FacebookAI/roberta-base",
}
_DEFAULT_MODELS = {**dict.fromkeys(_ROBERTA_BY_TASK, ("roberta",)), "esnli": ("minilm",), "hatexplain": ("minilm",)}
_TRAINING_CONFIGS: Mapping[Preset, TrainingConfig] = {
    "quick": TrainingConfig(steps=60, batch_size=8, learning_rate=3e-5, validation_count=2),
    "paper": TrainingConfig(steps=11_000, batch_size=16, learning_rate=3e-5, validation_count=10),
}
# These sizes keep the quick preset near five minutes on two cores, for models of 100 to 150 million parameters.
_SPAN_MODEL_PRESETS: Mapping[Preset, Mapping[str, float]] = {"quick": {"samples": 8, "faithfulness_samples": 2}}
_FINE_TUNED_CLASSIFIER_PRESETS: Mapping[Preset, Mapping[str, float]] = {"quick": {"samples": 8}}
_LANGUAGE_MODEL_PRESETS: Mapping[Preset, Mapping[str, float]] = {
    "quick": {"samples": 3, "faithfulness_samples": 2, "judged": 40}
}
_CLASSIFIER_SAMPLES_PER_JOB = 32
_OVERLAP_RADIUS = 10
_OVERLAP_DECAY = 0.8


def _prepare_split(
    dataset: Dataset, manifest: Manifest, input_config: InputConfig, get_train: Callable[[], PreparedSplit] | None
) -> PreparedSplit:
    split_class = TextSplit if input_config.prompt is None else PromptSplit
    return split_class(dataset, manifest, input_config, get_train)


def _predict_spans(model: nn.Module, split: TextSplit, sample_count: int) -> list[ModelPredictions]:
    indices = select_questions(split.samples, sample_count, round(len(split.samples.windows) / len(split.table)))
    adapter = split.adapt_model(model)
    return score_answers(split.samples, indices, [adapter.get_answer(index) for index in indices.tolist()])


def _predict_generated_answers(model: nn.Module, split: PromptSplit, sample_count: int) -> list[ModelPredictions]:
    adapter = split.adapt_model(model)
    window_counts = [len(adapter.list_windows(index)) for index in select_questions(split.samples, sample_count, 1)]
    indices = select_questions(split.samples, sample_count, round(statistics.fmean(window_counts or [1])))
    answers = [None if answer.abstains else answer.text for answer in adapter.generate_answers(indices)]
    return score_answers(split.samples, indices, answers)


def _make_spec(
    load_model: Callable[[TextSplit], PreTrainedModel],
    manifest: Manifest,
    tokenizer_name: str,
    training_configs: Mapping[Preset, TrainingConfig] | None,
) -> ModelSpec[TextSplit]:
    is_answering_task = manifest.config.task == "answering"
    return ModelSpec[TextSplit](
        build=lambda split: ensure_pad_token(load_model(split), split.samples.tokenizer),
        training_configs=training_configs,
        make_objective=make_objective,
        predict=_predict_spans if is_answering_task else predict_classes,
        presets=_SPAN_MODEL_PRESETS if is_answering_task else _FINE_TUNED_CLASSIFIER_PRESETS,
        samples_per_job=None if is_answering_task else _CLASSIFIER_SAMPLES_PER_JOB,
        configure_inputs=lambda input_config: replace(input_config, tokenizer=tokenizer_name),
    )


def _make_probe_spec(
    load_model: Callable[[], PreTrainedModel], manifest: Manifest, tokenizer_name: str
) -> ModelSpec[TextSplit]:
    def build(split: TextSplit) -> nn.Module:
        samples = split.samples
        return ProbeClassifier(
            ensure_pad_token(load_model(), samples.tokenizer),
            samples.n_classes,
            is_pair=samples.pair_separator is not None,
            uses_token_types="token_type_ids" in samples.tokenizer.model_input_names,
        )

    spec = _make_spec(lambda split: load_model(), manifest, tokenizer_name, None)
    return replace(spec, build=build, fit=fit_probe, presets={})


def _make_language_model_spec(
    load_model: Callable[[], PreTrainedModel],
    manifest: Manifest,
    tokenizer_name: str,
    template: str | None,
    *,
    has_encoder: bool,
) -> ModelSpec[PromptSplit]:
    if template is None:
        template = make_default_template(
            is_chat_model=bool(get_tokenizer(tokenizer_name).chat_template),
            is_encoder_decoder=has_encoder,
            may_abstain=manifest.total.positives < manifest.total.rows,
        )
    validate_template(template)
    return ModelSpec[PromptSplit](
        build=lambda split: load_model(),
        training_configs=None,
        predict=_predict_generated_answers,
        configure_inputs=lambda input_config: replace(input_config, tokenizer=tokenizer_name, prompt=template),
        presets=_LANGUAGE_MODEL_PRESETS,
    )


def _resolve_user_model(
    model: nn.Module | Callable[..., nn.Module], manifest: Manifest, options: ModelOptions
) -> ModelSpec:
    build = functools.partial(deepcopy, model) if isinstance(model, nn.Module) else model
    network: PreTrainedModel = model if isinstance(model, nn.Module) else build()
    name = getattr(network, "name_or_path", None)
    if not name:
        raise InvalidInputError(
            "a text model must be a transformers model from `from_pretrained`, which names its tokenizer"
        )
    if manifest.config.task == "answering" and network.can_generate():
        if options.fine_tune:
            raise InvalidInputError(
                f"fine_tune (--fine-tune) trains a span head, which {type(network).__name__} lacks: "
                "pass its name, or load it with AutoModelForQuestionAnswering"
            )
        has_encoder = network.config.is_encoder_decoder
        return _make_language_model_spec(build, manifest, name, options.prompt, has_encoder=has_encoder)
    options.reject_prompt()
    if options.linear_probe:
        return _make_probe_spec(build, manifest, name)
    return _make_spec(lambda split: build(), manifest, name, _TRAINING_CONFIGS if options.fine_tune else None)


def _resolve_answering_model(name: str, manifest: Manifest, options: ModelOptions) -> ModelSpec:
    if not options.fine_tune and is_language_model(name):
        load_model = functools.partial(load_language_model, name)
        return _make_language_model_spec(
            load_model, manifest, name, options.prompt, has_encoder=is_encoder_decoder(name)
        )
    options.reject_prompt()
    has_trained_head = has_question_answering_head(name)
    training_configs = _TRAINING_CONFIGS if options.fine_tune or not has_trained_head else None
    spec = _make_spec(lambda split: load_question_answering_model(name), manifest, name, training_configs)
    return replace(spec, may_have_seen_training_data=has_trained_head and bool(manifest.config.reader))


def _resolve_name(model: str, task: str) -> str:
    built_in_names = {"minilm": _MINILM, "roberta": _ROBERTA_BY_TASK[task]}
    name = built_in_names.get(model, model)
    if "/" not in name:
        raise make_unknown_model_error(name, [*built_in_names, "a Hub id with its owner", "./a-directory"])
    return name


def _resolve_model(model: ModelChoice, manifest: Manifest, options: ModelOptions) -> ModelSpec:
    task = manifest.config.task
    if task == "answering":
        options.reject_linear_probe()
    if not isinstance(model, str):
        return _resolve_user_model(model, manifest, options)
    name = _resolve_name(model, task)
    if task == "answering":
        return _resolve_answering_model(name, manifest, options)
    options.reject_prompt()
    if options.linear_probe or (model == "minilm" and not options.fine_tune):
        return _make_probe_spec(functools.partial(load_backbone, name), manifest, name)
    return _make_spec(lambda split: load_classifier(name, split.samples.n_classes), manifest, name, _TRAINING_CONFIGS)


def _resolve_stored_model(
    model: ModelChoice, manifest: Manifest, options: ModelOptions, preprocessing: Mapping[str, object] | None
) -> ModelSpec:
    """Use the recorded prompt. A language model without one was trained with a span head."""
    template = (preprocessing or {}).get("prompt")
    task = manifest.config.task
    if template is not None:
        options = replace(options, prompt=str(template))
    elif isinstance(model, str) and task == "answering" and is_language_model(_resolve_name(model, task)):
        options = replace(options, fine_tune=True)
    return _resolve_model(model, manifest, options)


def _compute_overlap(split: TextSplit | PromptSplit, indices: Indices) -> list[FloatArray]:
    """Compute each token's proximity to the context words that also occur in the question."""
    kernel = _OVERLAP_DECAY ** np.abs(np.arange(-_OVERLAP_RADIUS, _OVERLAP_RADIUS + 1))
    maps = []
    for index in indices.tolist():
        text = split.samples.get_text(index)
        question_words = {word[0] for word in find_words(text["question"].lower())}
        context_words = find_words(text["context"])
        # The extra entry is for the tokens after the last word.
        is_in_question = np.array([word[0].lower() in question_words for word in context_words] + [False], np.float32)
        proximity = np.convolve(is_in_question, kernel)[_OVERLAP_RADIUS:-_OVERLAP_RADIUS]
        token_starts = split.samples.get_offsets(index)[:, 0]
        maps.append(proximity[np.searchsorted([word.end() for word in context_words], token_starts, side="right")])
    return maps


TEXT_ADAPTER = ModalityAdapter(
    prepare_split=_prepare_split,
    benchmark=BenchmarkSupport(
        resolve_model=_resolve_model,
        resolve_stored_model=_resolve_stored_model,
        default_models=_DEFAULT_MODELS,
        linear_probe_models=("minilm",),
        model_free_methods={"answering": {"overlap": _compute_overlap}},
        samples_per_job=1,
        presets={"quick": {"samples": 32}, "paper": {"negatives": None}},
    ),
)
