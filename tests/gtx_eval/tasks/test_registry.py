import subprocess
import sys

import pytest

from gtx_eval.tasks import get_modality_adapter
from hub_datasets.errors import InvalidInputError


def test_get_modality_adapter_does_not_import_transformers():
    program = "import sys, gtx_eval.tasks as t; t.get_modality_adapter('series'); print('transformers' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_get_modality_adapter_lists_choices_for_unknown_modality():
    with pytest.raises(InvalidInputError, match="one of series, image, text, graph, grid, got 'audio'"):
        get_modality_adapter("audio")
