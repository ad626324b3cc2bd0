"""`python -m gtx_eval.cli`, which is equivalent to `gtx`."""

from gtx_eval.cli.main import main

main()
