import numpy as np

from gtx_eval.report.examples import ExampleGroup
from gtx_eval.results.records import Example
from tests.gtx_eval.report.records import RUN_RECORD


def test_highlight_text_elides_text_far_from_mask_and_peak():
    sample = {
        "x": {"question": "Why?", "context": "x" * 3000},
        "explanation": [{"start": 0, "end": 10}],
        "offsets": np.array([(0, 10), (1200, 1210), (2400, 2410)]),
    }
    example = Example(rank="best", sample_id="1", average_precision=1, attribution=np.array([2.0, 1, 4]), sample=sample)
    segments = ExampleGroup({"grad": example}, RUN_RECORD.dataset).highlight_text().passages["grad, AP 1.00"]
    assert [(segment.text, segment.intensity, segment.is_in_mask) for segment in segments] == [
        ("x" * 10, 0.5, True),
        ("x" * 500, 0, False),
        (" … ", 0, False),
        ("x" * 500, 0, False),
        ("x" * 10, 1, False),
        ("x" * 490, 0, False),
        (" … ", 0, False),
    ]
