"""Running methods on a frozen suite, with the jobs, the cache and the executors of `gtx run`."""
