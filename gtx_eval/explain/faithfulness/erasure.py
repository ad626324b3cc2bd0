"""Comprehensiveness and sufficiency of a text classifier's attributions, as in ERASER (DeYoung et al., 2020)."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import torch
lazy from torch import Tensor

from gtx_eval.dependencies import require_torch
from gtx_eval.explain.arguments import to_tensor
from gtx_eval.explain.faithfulness.arguments import select_outputs
from gtx_eval.explain.faithfulness.ranking import Relevance, count_removable_groups, select_top_groups
lazy from gtx_eval.explain.inference import use_eval_mode
lazy from hub_datasets.errors import InvalidInputError

type Classifier[Token] = Callable[[list[list[Token]]], Tensor | ArrayLike]

ERASER_PERCENTAGES = (1, 5, 10, 20, 50)


def compute_probability_drop(
    classify: Callable[[NDArray[np.bool_]], Tensor],
    relevance: Relevance,
    seed: int,
    *,
    keep_rationale: bool,
    percentages: Sequence[float] = ERASER_PERCENTAGES,
    softmax: bool = True,
) -> float:
    """Compute the predicted class's mean loss of probability over rationales of several lengths.

    Args:
        classify: Maps a boolean (count, groups) array, which is false for deleted groups, to (count, classes) logits.
        relevance: The relevance of each group. A rationale consists of the most relevant groups.
        seed: The seed of the order of tied groups.
        keep_rationale: Whether to delete all but the rationale (sufficiency), or the rationale (comprehensiveness).
        percentages: The rationales' lengths, which are rounded up to whole groups.
        softmax: Whether `classify` returns logits, and not probabilities.
    """
    lengths = np.ceil(np.array(percentages) * count_removable_groups(relevance) / 100).astype(int)
    distinct_lengths, repeat_counts = np.unique(lengths, return_counts=True)
    is_rationale = select_top_groups(relevance, distinct_lengths, seed)
    is_kept = is_rationale | (relevance == -np.inf) if keep_rationale else ~is_rationale
    outputs = classify(np.vstack([np.ones(len(relevance), bool), is_kept])).cpu().double()
    probabilities = select_outputs(outputs, outputs[0].argmax(), softmax=softmax).numpy()
    return float(np.average(probabilities[0] - probabilities[1:], weights=repeat_counts))


def _classify_tokens[Token](classify: Classifier[Token], tokens: Sequence[Token], is_kept: NDArray[np.bool_]) -> Tensor:
    outputs = to_tensor(classify([list(itertools.compress(tokens, row)) for row in is_kept]))
    if outputs.dim() != 2 or len(outputs) != len(is_kept) or outputs.shape[1] < 2:
        raise InvalidInputError(
            f"`classify` must return a value for each of {len(is_kept)} texts and at least 2 classes, "
            f"got shape {tuple(outputs.shape)}."
        )
    return outputs


def _score_texts[Token](
    classify: Classifier[Token],
    texts: Sequence[Sequence[Token]],
    maps: Sequence[Tensor | ArrayLike],
    *,
    keep_rationale: bool,
    percentages: Sequence[float],
    softmax: bool,
    seed: int,
) -> NDArray[np.float64]:
    if len(maps) != len(texts):
        raise InvalidInputError(f"`maps` must have one map for each of the {len(texts)} texts, got {len(maps)}.")
    if not len(percentages) or not all(0 < percentage <= 100 for percentage in percentages):
        raise InvalidInputError(f"`percentages` must hold numbers in (0, 100], got {percentages}.")
    seeds = np.random.default_rng(seed).integers(2**63, size=len(texts)).tolist()
    drops = np.empty(len(texts))
    with use_eval_mode(classify), torch.no_grad():
        for index, (tokens, attribution) in enumerate(zip(texts, maps, strict=True)):
            relevance = to_tensor(attribution).cpu().double().numpy()
            if isinstance(tokens, str):
                raise InvalidInputError(f"`texts[{index}]` must be a list of words or tokens, got a string.")
            if relevance.shape != (len(tokens),):
                raise InvalidInputError(f"`maps[{index}]` must have shape {(len(tokens),)}, got {relevance.shape}.")
            if np.isnan(relevance).any():
                raise InvalidInputError(f"`maps[{index}]` must not contain NaN.")
            drops[index] = compute_probability_drop(
                functools.partial(_classify_tokens, classify, tokens),
                relevance,
                seeds[index],
                keep_rationale=keep_rationale,
                percentages=percentages,
                softmax=softmax,
            )
    return drops


def comprehensiveness[Token](
    classify: Classifier[Token],
    texts: Sequence[Sequence[Token]],
    maps: Sequence[Tensor | ArrayLike],
    *,
    percentages: Sequence[float] = ERASER_PERCENTAGES,
    softmax: bool = True,
    seed: int = 0,
) -> NDArray[np.float64]:
    """Compute how much the predicted class's probability falls when the most relevant tokens are deleted.

    Args:
        classify: Maps a list of texts, each a list of the remaining tokens, to (texts, classes) logits.
        texts: Each text as a sequence of words, token ids or any other unit.
        maps: For each text, one attribution per token. They are ranked with their signs. A token with the attribution
            -inf, such as a special token, is never deleted.
        percentages: The result is the mean over rationales of these lengths, rounded up to whole tokens.
        softmax: Whether `classify` returns logits. Pass False if it returns probabilities.
        seed: The seed of the order of tied tokens.

    Returns:
        One value in [-1, 1] per text. Higher is better. Compare it with the value of a random map.

    Raises:
        InvalidInputError: If a map does not fit its text or contains NaN, or `classify` returns another shape.

    Example:
        >>> classify = lambda texts: [[0.2, 0.8] if "good" in text else [0.5, 0.5] for text in texts]
        >>> comprehensiveness(classify, [["a", "good", "film"]], [[0, 1, 0]], softmax=False)
        array([0.3])
    """
    require_torch("comprehensiveness")
    return _score_texts(
        classify, texts, maps, keep_rationale=False, percentages=percentages, softmax=softmax, seed=seed
    )


def sufficiency[Token](
    classify: Classifier[Token],
    texts: Sequence[Sequence[Token]],
    maps: Sequence[Tensor | ArrayLike],
    *,
    percentages: Sequence[float] = ERASER_PERCENTAGES,
    softmax: bool = True,
    seed: int = 0,
) -> NDArray[np.float64]:
    """Compute how much the predicted class's probability falls when only the most relevant tokens remain.

    The arguments and errors are those of `comprehensiveness`.

    Returns:
        One value in [-1, 1] per text. Lower is better.

    Example:
        >>> classify = lambda texts: [[0.2, 0.8] if "good" in text else [0.5, 0.5] for text in texts]
        >>> sufficiency(classify, [["a", "good", "film"]], [[0, 1, 0]], softmax=False)
        array([0.])
    """
    require_torch("sufficiency")
    return _score_texts(classify, texts, maps, keep_rationale=True, percentages=percentages, softmax=softmax, seed=seed)
