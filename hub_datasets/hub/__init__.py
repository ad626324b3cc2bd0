"""Publish versions to the Hugging Face Hub, and pull them."""

lazy from hub_datasets.hub._pull import pull
lazy from hub_datasets.hub._push import push
lazy from hub_datasets.hub.metric_space import push_metric

__all__ = ["pull", "push", "push_metric"]
