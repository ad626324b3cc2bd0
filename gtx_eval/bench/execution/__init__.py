"""Jobs: their cache, their scheduling, and their execution here or on a Dask cluster."""
