"""The exact match and token F1 of a model's answers, as SQuAD's evaluation defines them."""

import re
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gtx_eval.tasks.base import Indices, SampleSet
from gtx_eval.tasks.sampling import select_evenly_spaced
from gtx_eval.tasks.support import ModelPredictions

_MIN_EVALUATION_SAMPLES = 20


def normalize_answer(text: str) -> str:
    """Remove case, ASCII punctuation, articles and extra spaces."""
    text = text.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text).split())


def compute_token_f1(answer: str, reference: str) -> float:
    """Compute the F1 of the normalized words. If either text has none, return whether both have none."""
    answer_words = Counter(normalize_answer(answer).split())
    reference_words = Counter(normalize_answer(reference).split())
    if not answer_words or not reference_words:
        return float(answer_words == reference_words)
    return 2 * (answer_words & reference_words).total() / (answer_words.total() + reference_words.total())


def select_questions(samples: SampleSet, sample_count: int, windows_per_sample: int) -> Indices:
    """Select evenly spaced questions. Long contexts lower their count, so that the number of windows stays constant."""
    table = samples.table
    max_count = max(min(sample_count, _MIN_EVALUATION_SAMPLES), sample_count // windows_per_sample)
    return select_evenly_spaced(np.flatnonzero(table["has_mask"] | table["is_negative"]), max_count)


def score_answers(samples: SampleSet, indices: Indices, answers: Sequence[str | None]) -> list[ModelPredictions]:
    """Return each answer's best exact match and token F1 over the annotators' spans. None is an abstention."""
    matches = []
    f1_scores = []
    for index, answer in zip(indices.tolist(), answers, strict=True):
        references = _read_references(samples, index)
        if answer is None or not references:
            matches.append(answer is None and not references)
            f1_scores.append(float(matches[-1]))
        else:
            matches.append(normalize_answer(answer) in map(normalize_answer, references))
            f1_scores.append(max(compute_token_f1(answer, reference) for reference in references))
    chance = float(np.mean(samples.get_labels(indices) == 0))
    return [
        ModelPredictions("exact_match", matches, indices, chance=chance),
        ModelPredictions("token_f1", np.array(f1_scores), indices, chance=chance),
    ]


def _read_references(samples: SampleSet, index: int) -> list[str]:
    row = samples.dataset[index]
    if not row["y"]:
        return []
    masks = [row["explanation"], *(row["alternatives"] or [])]
    return [row["x"]["context"][span["start"] : span["end"]] for mask in masks for span in mask]
