"""The scorer as an `evaluate.Metric`.

Copies of `gtx_alignment.py` beside users' datasets and in Spaces import `GtxAlignment` from here, so this module and
that name are public.
"""

import pickle
from collections.abc import Mapping

import datasets
import evaluate

from gtx_eval.scoring.alignment import Alignment, score
from gtx_eval.scoring.errors import ScoringError
from gtx_eval.scoring.inputs import as_one_sample
from gtx_eval.scoring.options import ScoreOptions, call_with_keywords, split_options
from gtx_eval.scoring.result import Scores

_DESCRIPTION = (
    "Does a feature attribution point at what really caused the label? Exact scores against ground-truth masks."
)
_INPUTS_DESCRIPTION = """
Args:
    predictions: Attributions, as arrays, tensors or lists. The first axis is the sample.
    references: Masks, a stored `explanation` column, or the dataset itself. Inside `evaluate.combine`, a dict of
        `masks` and the per-sample arguments, such as `valid` and `groups`.
    **keywords: Those of `gtx_eval.score`. With `add_batch`, pass `sign`, `metrics` and the like to `evaluate.load`.
Returns:
    A dict of numbers: `f1`, `average_precision`, `auroc` and more, with their chance levels.
"""
# The keywords of `evaluate.Metric`, except `seed`, which is the seed of the scorer's resamples.
_BASE_CLASS_KEYWORDS = (
    "config_name",
    "keep_in_memory",
    "cache_dir",
    "num_process",
    "process_id",
    "experiment_id",
    "hash",
    "max_concurrent_cache_files",
    "timeout",
)


class GtxAlignment(evaluate.Metric):
    """Adds batches directly to an `Alignment`. Evaluate's cache files only transfer accumulators between processes.

    `evaluate.load` and `evaluate.combine` pass all keywords through `**kwargs`, so the scorer validates them.
    """

    def __init__(self, **keywords: object) -> None:
        super().__init__(**{name: value for name, value in keywords.items() if name in _BASE_CLASS_KEYWORDS})
        self._options = {name: value for name, value in keywords.items() if name not in _BASE_CLASS_KEYWORDS}
        self._alignment = self._create_alignment({})

    def _info(self) -> evaluate.MetricInfo:
        pickled_type = datasets.Value("large_binary")
        return evaluate.MetricInfo(
            description=_DESCRIPTION,
            citation="",
            inputs_description=_INPUTS_DESCRIPTION,
            features=datasets.Features(predictions=pickled_type, references=pickled_type),
        )

    def __len__(self) -> int:
        return len(self._alignment)

    def _create_alignment(self, overrides: Mapping[str, object]) -> Alignment:
        return call_with_keywords(Alignment, {**self._options, **overrides})

    def _select_alignment(self, options: ScoreOptions) -> Alignment:
        """Return the current accumulator, or a new one with `options` if no sample has been added yet."""
        if len(self._alignment) or not options:
            return self._alignment
        return self._create_alignment(options)

    def add_batch(self, *, predictions: object = None, references: object = None, **keywords: object) -> None:
        """Score a batch. Pass the arguments that describe its samples, such as `covers` and `groups`, here."""
        options, arguments = split_options(keywords)
        alignment = self._select_alignment(options)
        if options and alignment.resolve(**options) != alignment.options:
            raise ScoringError(f"{', '.join(options)} cannot change between batches")
        batch = {"attributions": predictions, "masks": references, **arguments}
        self._alignment = call_with_keywords(alignment.update, batch)

    def add(self, *, prediction: object = None, reference: object = None, **keywords: object) -> None:
        """Score one sample."""
        prediction = keywords.pop("predictions", prediction)  # `evaluate.combine` uses the plural names
        reference = keywords.pop("references", reference)
        options, arguments = split_options(keywords)
        predictions, references, batch_arguments = as_one_sample(prediction, reference, arguments)
        self.add_batch(predictions=predictions, references=references, **options, **batch_arguments)

    def compute(self, *, predictions: object = None, references: object = None, **keywords: object) -> Scores | None:
        """Return the result for these samples and all added ones, and reset the metric. Only process 0 gets it."""
        batch = {"attributions": predictions, "masks": references}
        if not len(self) and self.num_process == 1:
            if predictions is None:
                raise ScoringError(
                    "there is nothing to score: pass predictions and references, or call add_batch first"
                )
            return call_with_keywords(score, batch | self._options | keywords)
        options, arguments = split_options(keywords)
        alignment = self._select_alignment(options)
        # Validate before the state changes. Without predictions, per-batch arguments are an error too.
        call_with_keywords(alignment.resolve, keywords if predictions is None else options)
        if predictions is not None:
            call_with_keywords(alignment.update, {**batch, **arguments})
        scores: Scores | None
        if self.num_process == 1:
            scores = alignment.compute(**options)
        else:
            super().add_batch(predictions=[pickle.dumps(alignment, protocol=5)], references=[b""])
            scores = super().compute(**options)
        self._alignment = self._create_alignment({})
        return scores

    def _compute(self, *, predictions: list[bytes], references: list[bytes], **options: object) -> Scores:
        """Merge the accumulators of all processes. `predictions` has the pickles that they have just written."""
        merged: Alignment = pickle.loads(predictions[0])
        for pickled_alignment in predictions[1:]:
            merged.merge(pickle.loads(pickled_alignment))
        return call_with_keywords(merged.compute, options)
