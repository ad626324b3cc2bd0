"""The protocols of `gtx run` and `gtx shift`: their partitions, training objectives and aggregation."""
