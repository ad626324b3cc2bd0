"""Text classifiers and span models: explainers vary the word embeddings, and a map has a value for each context token.

A long context is split into overlapping token windows, and the window that decides the prediction is explained.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from datasets import Dataset
from numpy.typing import NDArray
from torch import Tensor, nn
lazy from transformers import PreTrainedModel

from gtx_eval.explain.problem import Problem, TrainingData
from gtx_eval.models.text_probe import ProbeClassifier
from gtx_eval.models.transformer import (
    EmbeddingClassifier,
    EmbeddingNetwork,
    SpanScore,
    find_best_span,
    get_pad_token_id,
    needs_equal_end_token_counts,
)
from gtx_eval.tasks.base import FeatureMap, FloatArray, Indices, InputConfig, ModelAdapter, PreparedSplit
from gtx_eval.tasks.classifier import to_two_class_logits
from gtx_eval.tasks.feature_maps import make_shape_error
from gtx_eval.tasks.sampling import select_evenly_spaced
from gtx_eval.tasks.text_samples import (
    MAX_TRAINING_TEXTS,
    TextPreprocessor,
    TextSamples,
    TokenBatch,
    check_embedding_outputs,
    choose_batch_size,
    collate_windows,
    expand_to_context,
    make_feature_groups,
    pad_arrays,
    sum_embedding_axis,
)
from hub_datasets import Manifest
from hub_datasets.loaders.text import TokenWindow

# A forward pass of the longest texts of a padded batch may hold this many times the usual number of tokens.
_MAX_BATCH_GROWTH = 2


class TextSplit(PreparedSplit):
    """Tokenised texts. Preparing them needs no training split."""

    samples: TextSamples
    preprocessor: TextPreprocessor

    def __init__(
        self,
        dataset: Dataset,
        manifest: Manifest,
        input_config: InputConfig,
        get_train: Callable[[], PreparedSplit] | None,
    ) -> None:
        super().__init__(TextSamples(dataset, manifest, input_config), get_train)
        self.preprocessor = TextPreprocessor()

    def adapt_model(self, model: nn.Module) -> TextModelAdapter:
        return TextModelAdapter(model, self)

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        """Accept a value for each context token, or for each token of the sample's only window."""
        token_map = sum_embedding_axis(attribution)
        shape = self.samples.get_map_shape(index)
        if token_map.magnitude.shape == shape:
            return token_map
        window_indices = self.samples.get_window_indices(index)
        if len(window_indices) > 1:
            raise make_shape_error(attribution, f"a value for each token of this long context, {shape}")
        is_context = self.samples.get_window(window_indices[0]).is_context
        return expand_to_context(attribution, is_context, slice(None), shape[0])

    def get_example(self, index: int) -> dict[str, object]:
        return self.samples.get_example(index)


class _WindowPrediction(NamedTuple):
    """A window's score, its score for "no answer", and its answer span. The fields' order breaks ties."""

    score: float
    no_answer_score: float
    window_index: int
    first_token: int = 0
    last_token: int = 0


@dataclass(frozen=True, kw_only=True)
class TextPrediction:
    """A model's prediction for one sample.

    Attributes:
        score: The best span's score, or the centred logit of the explained class.
        window_index: The window with that score.
        first_token: The position in that window of the answer's first token; 0 for a classifier.
        last_token: The position of its last token.
        abstains: Whether "no answer" exceeds `score` in every window.
    """

    score: float
    window_index: int
    first_token: int
    last_token: int
    abstains: bool


class _TextLogits(EmbeddingClassifier):
    """A logit for each class, even if the network has a single output, and optionally minus the mean logit."""

    def __init__(self, network: PreTrainedModel, *, uses_token_types: bool, center_logits: bool) -> None:
        super().__init__(network, uses_token_types=uses_token_types)
        self.center_logits = center_logits

    def forward(self, embeddings: Tensor, attention_mask: Tensor, input_ids: Tensor, token_type_ids: Tensor) -> Tensor:
        logits = to_two_class_logits(super().forward(embeddings, attention_mask, input_ids, token_type_ids))
        return logits - logits.mean(1, keepdim=True) if self.center_logits else logits


class TextModelAdapter(ModelAdapter[TextSplit]):
    """A classifier's samples form one padded problem, and each question is a problem of its own.

    Each context word is one feature group, and its baseline is the mask token.
    """

    model: PreTrainedModel

    def __init__(self, model: nn.Module, split: TextSplit) -> None:
        super().__init__(model, split)
        self._samples = split.samples
        self._predictions: dict[int, TextPrediction] = {}
        input_names = self._samples.tokenizer.model_input_names
        self._uses_token_types = isinstance(model, ProbeClassifier) or "token_type_ids" in input_names

    def make_inputs(self, windows: Sequence[TokenWindow]) -> dict[str, Tensor]:
        """Return the model's keyword arguments for one batch of windows, on its device."""
        inputs = self._collate(windows)._asdict()
        if not self._uses_token_types:
            del inputs["token_type_ids"]
        return inputs

    def run_windows(self, window_indices: Iterable[int]) -> Mapping[str, Tensor]:
        """Run the model on one batch of windows."""
        windows = [self._samples.get_window(window_index) for window_index in window_indices]
        outputs: Mapping[str, Tensor] = self.model(**self.make_inputs(windows))
        return outputs

    def compute_outputs(self, indices: Indices) -> Tensor:
        """Return each centred logit's maximum over a sample's windows or, in answering, the best span's score."""
        if self._samples.is_answering_task:
            return torch.tensor([[self.predict(index).score] for index in indices.tolist()], device=self.device)
        windows_by_sample = [self._samples.get_window_indices(index) for index in indices]
        windows = [self._samples.get_window(window_index) for window_index in itertools.chain(*windows_by_sample)]
        logits = self._classify_windows(windows, batch_size=len(indices))
        centered_logits = logits - logits.mean(1, keepdim=True)
        logits_by_sample = torch.split(centered_logits, [len(windows) for windows in windows_by_sample])
        return torch.stack([sample_logits.amax(0) for sample_logits in logits_by_sample])

    def predict(self, index: int) -> TextPrediction:
        """Return the prediction for one sample, which this adapter computes once."""
        if index not in self._predictions:
            window_indices = self._samples.get_window_indices(index)
            candidates = [self._predict_window(index, window_index) for window_index in window_indices]
            best = max(candidates)
            self._predictions[index] = TextPrediction(
                score=best.score,
                window_index=best.window_index,
                first_token=best.first_token,
                last_token=best.last_token,
                abstains=min(candidate.no_answer_score for candidate in candidates) > best.score,
            )
        return self._predictions[index]

    def get_answer(self, index: int) -> str | None:
        """Return the text of the predicted span, or None if the model abstains and some questions have no answer."""
        prediction = self.predict(index)
        if prediction.abstains and self.split.table["is_negative"].any():
            return None
        return self._get_span_text(index)

    def describe_prediction(self, index: int) -> str | None:
        return self._get_span_text(index) if self._samples.is_answering_task else None

    def make_problems(self, indices: Indices, *, center_logits: bool = True) -> list[Problem]:
        if self._samples.is_answering_task:
            return [self._make_span_problem(index) for index in indices.tolist()]
        window_indices = [self._find_explained_window(index) for index in indices.tolist()]
        model = _TextLogits(self.model, uses_token_types=self._uses_token_types, center_logits=center_logits)
        if self._can_batch([self._samples.get_window(window_index) for window_index in window_indices]):
            return [self._make_classification_problem(model, window_indices)]
        return [self._make_classification_problem(model, [window_index]) for window_index in window_indices]

    def to_feature_map(self, index: int, attribution: FloatArray) -> FeatureMap:
        window_index = self._find_explained_window(index)
        is_context = self._samples.get_window(window_index).is_context
        if attribution.ndim and not self._samples.is_answering_task:
            attribution = attribution[: len(is_context)]
        context_slice = self._samples.get_context_slice(window_index)
        return expand_to_context(attribution, is_context, context_slice, self._samples.get_map_shape(index)[0])

    @torch.no_grad()
    def classify_without_tokens(self, index: int, keep: Tensor) -> Tensor | None:
        if self._samples.is_answering_task:
            return None
        window_index = self._find_explained_window(index)
        window = self._samples.get_window(window_index)
        is_kept = np.ones((len(keep), len(window.input_ids)), bool)
        is_kept[:, window.is_context] = keep[:, self._samples.get_context_slice(window_index)].cpu().numpy()
        windows = [self._select_tokens(window, row) for row in is_kept]
        return self._classify_windows(windows, choose_batch_size(len(window.input_ids), self.device))

    def check_embedding_inputs(self) -> None:
        """Raise `InvalidInputError` unless the model gives the same outputs for embeddings as for token ids."""
        window = self._samples.get_window(0)
        output_name = "start_logits" if self._samples.is_answering_task else "logits"

        def run_on_embeddings() -> Tensor:
            tokens = self._collate([window])
            network = EmbeddingNetwork(self.model, uses_token_types=self._uses_token_types)
            return network.compute_outputs(self._embed(tokens.input_ids), *_to_forward_args(tokens))[output_name]

        check_embedding_outputs(self.model, lambda: self.run_windows([0])[output_name], run_on_embeddings)

    def _collate(self, windows: Sequence[TokenWindow]) -> TokenBatch:
        pad_token_id = get_pad_token_id(self.model)
        if pad_token_id is None:
            pad_token_id = self._samples.tokenizer.pad_token_id or 0
        return collate_windows(windows, pad_token_id).to(self.device)

    def _can_batch(self, windows: Sequence[TokenWindow]) -> bool:
        if not needs_equal_end_token_counts(self.model):
            return True
        end_token_id = self._samples.tokenizer.eos_token_id
        return len({np.count_nonzero(window.input_ids == end_token_id) for window in windows}) == 1

    def _classify_windows(self, windows: Sequence[TokenWindow], batch_size: int) -> Tensor:
        batches = itertools.batched(windows, batch_size if self._can_batch(windows) else 1, strict=False)
        return to_two_class_logits(torch.cat([self.model(**self.make_inputs(batch))["logits"] for batch in batches]))

    def _select_tokens(self, window: TokenWindow, is_kept: NDArray[np.bool_]) -> TokenWindow:
        """Keep some tokens. If none is left, as with a tokenizer without special tokens, keep one baseline token."""
        if not is_kept.any():
            input_ids = np.array([self._get_baseline_token_id()])
            return replace(window, input_ids=input_ids, token_type_ids=window.token_type_ids[:1])
        return replace(window, input_ids=window.input_ids[is_kept], token_type_ids=window.token_type_ids[is_kept])

    def _find_explained_window(self, index: int) -> int:
        window_indices = self._samples.get_window_indices(index)
        return window_indices[0] if len(window_indices) == 1 else self.predict(index).window_index

    def _get_span_text(self, index: int) -> str:
        prediction = self.predict(index)
        offsets = self._samples.get_window(prediction.window_index).offsets
        context = self._samples.get_text(index)["context"]
        return context[offsets[prediction.first_token, 0] : offsets[prediction.last_token, 1]]

    @torch.no_grad()
    def _predict_window(self, index: int, window_index: int) -> _WindowPrediction:
        outputs = self.run_windows([window_index])
        if not self._samples.is_answering_task:
            logits = to_two_class_logits(outputs["logits"])[0]
            target = self._samples.get_explained_classes(np.array([index]))[0]
            return _WindowPrediction(float(logits[target] - logits.mean()), -np.inf, window_index)
        window = self._samples.get_window(window_index)
        start_logits = outputs["start_logits"][0].cpu()
        end_logits = outputs["end_logits"][0].cpu()
        first_token, last_token, score = find_best_span(start_logits, end_logits, torch.from_numpy(window.is_context))
        class_token = int(np.argmax(window.input_ids == self._samples.tokenizer.cls_token_id))
        return _WindowPrediction(
            score=score,
            no_answer_score=float(start_logits[class_token] + end_logits[class_token]),
            window_index=window_index,
            first_token=first_token,
            last_token=last_token,
        )

    def _make_span_problem(self, index: int) -> Problem:
        prediction = self.predict(index)
        tokens = self._collate([self._samples.get_window(prediction.window_index)])
        token_type_ids = tokens.token_type_ids if self._uses_token_types else None
        model = SpanScore(self.model, tokens.input_ids, prediction.first_token, prediction.last_token, token_type_ids)
        return self._make_problem(model, [prediction.window_index], tokens, torch.tensor([0]))

    def _make_classification_problem(self, model: _TextLogits, window_indices: Sequence[int]) -> Problem:
        tokens = self._collate([self._samples.get_window(window_index) for window_index in window_indices])
        targets = self._samples.get_explained_classes(self._samples.windows.rows[window_indices].astype(np.intp))
        forward_args = _to_forward_args(tokens)
        return replace(
            self._make_problem(model, window_indices, tokens, torch.from_numpy(targets)),
            forward_args=forward_args,
            valid_mask=tokens.attention_mask.bool(),
            padded_axes=((1,),) * len(forward_args),
        )

    def _make_problem(
        self, model: EmbeddingNetwork, window_indices: Sequence[int], tokens: TokenBatch, targets: Tensor
    ) -> Problem:
        device = self.device
        feature_groups = pad_arrays(map(self._make_feature_groups, window_indices)).to(device)
        embeddings = self._embed(tokens.input_ids)
        mean_length = int(tokens.attention_mask.sum()) // len(window_indices)
        return Problem(
            modality="text",
            model=model,
            inputs=embeddings,
            target=targets.to(device),
            baselines=self._embed(tokens.input_ids.masked_fill(feature_groups > 0, self._get_baseline_token_id())),
            feature_mask=feature_groups[..., None],
            window=(1, embeddings.shape[2]),
            batch_size=choose_batch_size(max(mean_length, embeddings.shape[1] // _MAX_BATCH_GROWTH), device),
            train=self._embed_training_texts,
            layer=model.layer,
            tokenizer=self._samples.tokenizer,
            input_ids=tokens.input_ids,
        )

    def _make_feature_groups(self, window_index: int) -> Indices:
        window = self._samples.get_window(window_index)
        word_indices = self._samples.encode_context(window.row).word_ids[self._samples.get_context_slice(window_index)]
        return make_feature_groups(window.is_context, np.array(word_indices, np.intp))

    def _get_baseline_token_id(self) -> int:
        """Return the mask token, or else a pad token."""
        tokenizer = self._samples.tokenizer
        candidates = (tokenizer.mask_token_id, tokenizer.pad_token_id, get_pad_token_id(self.model))
        return next((int(token_id) for token_id in candidates if token_id is not None), 0)

    def _embed(self, input_ids: Tensor) -> Tensor:
        embeddings: Tensor = self.model.get_input_embeddings()(input_ids.to(self.device))
        return embeddings.detach()

    def _embed_training_texts(self) -> TrainingData:
        """Return the embeddings of the first window of evenly spaced training texts, with their labels."""
        train = self.split.train
        indices = select_evenly_spaced(np.arange(len(train.table)), MAX_TRAINING_TEXTS)
        embeddings = [self._embed(train.inputs(indices[[position]])[0]) for position in range(len(indices))]
        return embeddings, train.get_training_targets(indices)


def _to_forward_args(tokens: TokenBatch) -> tuple[Tensor, Tensor, Tensor]:
    return tokens.attention_mask, tokens.input_ids, tokens.token_type_ids
