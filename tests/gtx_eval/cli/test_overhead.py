import subprocess
import sys

_CONVERT_THEN_USE_PANDAS = """
import sys
import pyarrow as pa
from gtx_eval.cli.main import app

app(["convert", "demo", "--out", sys.argv[1]], standalone_mode=False)
print("pandas" in sys.modules, pa.table({"a": [1, 2]}).to_pandas().a.sum())
"""


def test_convert_command_defers_pandas_import_until_required(tmp_path):
    command = [sys.executable, "-c", _CONVERT_THEN_USE_PANDAS, tmp_path / "gtx"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines()[-1] == "False 3"
