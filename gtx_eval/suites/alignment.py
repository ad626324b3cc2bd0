"""Scoring maps against a task's masks, by the task's rule."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gtx_eval.scoring.alignment import score
from gtx_eval.scoring.options import call_with_keywords
from gtx_eval.suites.task_data import TaskData
from hub_datasets.errors import InvalidInputError

PRECISION_METRIC = "sample_average_precision"
ALIGNMENT_METRICS = (PRECISION_METRIC, "rank_accuracy")
CHANCE_METRIC = "sample_prevalence"

_CHANCE_TOLERANCE = 1e-5
_SCORER_OPTIONS_BY_MODALITY = {"image": {"covers": "full"}}


def compute_alignment(
    data: TaskData, positions: Sequence[int], maps: Sequence[np.ndarray], **text_arguments: object
) -> pd.DataFrame:
    """Return the alignment metrics and the chance level, with a row for each map.

    Args:
        data: The task's data.
        positions: The position of each map's sample among the task's samples.
        maps: The maps.
        **text_arguments: The scorer's `offsets` and `prompts`.
    """
    task = data.task
    contents = [data.contents[position] for position in positions]
    ids = [task.samples[position].id for position in positions]
    arguments = {
        "attributions": maps,
        "masks": [content.mask for content in contents],
        "contexts": None if contents[0].context is None else [content.context for content in contents],
        "ids": ids,
        "sign": task.sign,
        "level": task.level,
        "metrics": [*ALIGNMENT_METRICS, CHANCE_METRIC],
        "warn": False,
        **_SCORER_OPTIONS_BY_MODALITY.get(task.modality, {}),
        **text_arguments,
    }
    table = call_with_keywords(score, arguments).samples.set_index("id").loc[ids]
    return table[[*ALIGNMENT_METRICS, CHANCE_METRIC]].set_axis(list(positions))


def score_maps(
    data: TaskData, positions: Sequence[int], maps: Sequence[np.ndarray], **text_arguments: object
) -> pd.DataFrame:
    """Return the alignment metrics of each map, after checking that it covers every feature of its sample.

    The arguments are those of `compute_alignment`.
    """
    table = compute_alignment(data, positions, maps, **text_arguments)
    for position, chance in zip(positions, table.pop(CHANCE_METRIC), strict=True):
        sample = data.task.samples[position]
        if not abs(chance - sample.chance) <= _CHANCE_TOLERANCE:
            raise InvalidInputError(
                f"sample {sample.id}: the map must cover every {data.task.level}, of which a fraction of "
                f"{sample.chance:.4f} is marked, but it covers a part with a fraction of {chance:.4f}"
            )
    return table
