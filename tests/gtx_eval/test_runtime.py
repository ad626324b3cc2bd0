import json
import subprocess
import sys

SCRIPT = """
import gc, json
from gtx_eval.runtime import tune_process

thresholds = [gc.get_threshold()]
for _ in range(2):
    tune_process()
    thresholds.append(gc.get_threshold())
print(json.dumps(thresholds))
"""


def test_tune_process_raises_gc_thresholds_once():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True).stdout
    default, after_first_call, after_second_call = json.loads(output)
    assert after_first_call[0] > default[0]
    assert after_first_call[2] > default[2]
    assert after_second_call == after_first_call
