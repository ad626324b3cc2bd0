"""`gtx add`: one command for each modality."""

from gtx_eval.cli.add.commands import app

__all__ = ["app"]
