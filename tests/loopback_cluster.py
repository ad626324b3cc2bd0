"""A Dask cluster that binds only to loopback."""

from distributed import LocalCluster


def start_cluster(**options):
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    return LocalCluster(**addresses, **options)
