from pathlib import Path

import pytest

from conversion.add.config import make_user_config
from gtx_eval.cli.output import print_dataset_summary
from hub_datasets import Manifest


@pytest.mark.parametrize(
    ("licence", "expected_text"), [("CC BY 4.0", "cc-by-4.0."), ("CC BY", "other; not to be redistributed.")]
)
def test_dataset_summary_states_licence_and_replaces_control_characters(capsys, licence, expected_text):
    manifest = Manifest(make_user_config("own", "series", "detection", licence), notes=("A \x1b[2J note.",))
    print_dataset_summary([manifest], Path("gtx"))
    output = capsys.readouterr().out
    assert f"Licence: {expected_text}" in output
    assert "A  [2J note." in output
