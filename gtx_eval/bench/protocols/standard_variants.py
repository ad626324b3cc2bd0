"""`--select`: choosing among the variants of each method by their scores on the validation split."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gtx_eval.bench.context import RunContext
from gtx_eval.bench.evaluation.explained_samples import ExplainedSamples
from gtx_eval.bench.protocols.standard_results import ModelEvaluation
from gtx_eval.bench.selection import identify_method
from gtx_eval.bench.training.spec import ModelRunner
from gtx_eval.explain import MethodChoice
from gtx_eval.results.records import MethodIdentity, ModelInfo, RunRecord, VariantSelection
from gtx_eval.results.settings import RunSettings
from hub_datasets.errors import InvalidInputError

_ALIGNMENT_METRIC = "sample_average_precision"
_FAITHFULNESS_METRIC = "deletion_gap"


class VariantSelector:
    """Selects one variant of each method for each model. Variants differ only in their arguments.

    Attributes:
        settings: The run's settings, on the validation split.
        metric: The criterion, of which a higher value is better.
    """

    def __init__(
        self, context: RunContext, settings: RunSettings, methods: Mapping[str, MethodChoice], *, has_masks: bool
    ) -> None:
        if not has_masks and settings.faithfulness_sample_count == 0:
            raise InvalidInputError("without masks, select uses deletion_gap, so faithfulness_samples must not be 0")
        self.settings = replace(settings, split="validation")
        self.metric = _ALIGNMENT_METRIC if has_masks else _FAITHFULNESS_METRIC
        self._context = context
        self._has_masks = has_masks
        self._identities = {name: identify_method(method, settings) for name, method in methods.items()}
        names_by_method = defaultdict(list)
        for name, method in methods.items():
            # Two lambdas have the same qualified name, so a user's function is identified by the object.
            names_by_method[self._identities[name].built_in or id(getattr(method, "func", method))].append(name)
        self._variant_groups = list(names_by_method.values())
        self._selections: dict[str, dict[str, VariantSelection]] = {}

    def plan_validation(self, evaluation: ModelEvaluation) -> ModelEvaluation:
        """Return the evaluation of the same checkpoints on samples of the validation split."""
        checkpoints = []
        splits = []
        for checkpoint in evaluation.checkpoints:
            runner = ModelRunner(self._context, replace(checkpoint.spec, settings=self.settings))
            if runner.has_split("validation"):
                checkpoints.append(replace(checkpoint, spec=replace(checkpoint.spec, settings=self.settings)))
                splits.append(runner.get_split("validation"))
        if not splits:
            raise InvalidInputError("select (--select) needs a validation split, and this config has none")
        samples = ExplainedSamples.sample(splits, self.settings)
        if self._has_masks and not samples.has_masks:
            raise InvalidInputError("select (--select) needs masks in the validation split, and it has none")
        return ModelEvaluation(name=evaluation.name, checkpoints=checkpoints, samples=samples)

    def select_variants(self, model_name: str, validation_record: RunRecord) -> list[str]:
        """Return the best variant of each method, or the first on a tie. One without a finite score cannot win."""
        results = validation_record.results
        rows = results[(results["model"] == model_name) & (results["metric"] == self.metric)]
        scores = {
            name: value for name, value in zip(rows["method"], rows["value"], strict=True) if math.isfinite(value)
        }
        selections = {}
        for names in self._variant_groups:
            if variant_scores := {name: float(scores[name]) for name in names if name in scores}:
                best_name = max(variant_scores, key=variant_scores.__getitem__)
                selections[best_name] = VariantSelection(metric=self.metric, scores=variant_scores)
        self._selections[model_name] = selections
        return list(selections)

    def list_unscored_variants(self, model_name: str) -> list[str]:
        """List the variants that had no finite score in `select_variants`."""
        scored_names = {name for selection in self._selections[model_name].values() for name in selection.scores}
        return [name for name in self._identities if name not in scored_names]

    def get_selections(self, model_name: str) -> Mapping[str, VariantSelection]:
        """Return the validation scores behind each variant that `select_variants` chose."""
        return self._selections[model_name]

    def drop_variants(self, model: ModelInfo) -> ModelInfo:
        """Remove an earlier run's variants of the methods among whose variants this run selects."""
        origins = {_get_origin(self._identities[names[0]]) for names in self._variant_groups if len(names) > 1}
        methods = {
            name: method
            for name, method in model.methods.items()
            if method.identity is None or _get_origin(method.identity) not in origins
        }
        return replace(model, methods=methods)


def attach_selections(model: ModelInfo, selections: Mapping[str, VariantSelection | None]) -> ModelInfo:
    """Return `model` with the validation scores of each method that `selections` names."""
    methods = {name: replace(method, selection=selections.get(name)) for name, method in model.methods.items()}
    return replace(model, methods=methods)


def describe_selections(model_name: str, model: ModelInfo) -> Sequence[str]:
    """Return the note that ranks all variants by their validation scores, or no note if nothing was selected."""
    selections = [method.selection for method in model.methods.values() if method.selection]
    if not selections:
        return []
    scores = {name: value for selection in selections for name, value in selection.scores.items()}
    entries = [
        f"{name} {scores[name]:.3f}" if name in model.methods else f"{name} {scores[name]:.3f} (not tested)"
        for name in sorted(scores, key=scores.__getitem__, reverse=True)
    ]
    return [f"{model_name}: {selections[0].metric} on validation, best first: {'; '.join(entries)}."]


def _get_origin(identity: MethodIdentity) -> str | None:
    return identity.built_in or identity.qualified_name
