"""The `gtx` command. Its modules import slow libraries lazily, so that `gtx --help` loads none of them."""
