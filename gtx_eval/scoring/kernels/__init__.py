"""Array algorithms under the metrics: sorting, counting, spilling to disk and threading."""
