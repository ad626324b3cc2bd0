"""The loader of series. A batch is x (batch, window, features), y (batch,), and a mask with the shape of x."""

import numpy as np
lazy from datasets import Dataset

from hub_datasets.catalog import Task
from hub_datasets.loaders.base import ArrayBatch, Examples, Indices, Loader, LoaderOptions
from hub_datasets.loaders.windows import make_sliding_view, windows

_DEFAULT_WINDOW_SIZE = 100
_DEFAULT_STRIDE = 1


def _load_examples(dataset: Dataset, task: Task, options: LoaderOptions) -> Examples:
    window_size = _DEFAULT_WINDOW_SIZE if options.window_size is None else options.window_size
    stride = _DEFAULT_STRIDE if options.stride is None else options.stride
    all_windows = windows(dataset, window_size, stride, unannotated=True, shared=True)
    x_view = make_sliding_view(all_windows.x, window_size)
    mask_view = make_sliding_view(all_windows.explanation, window_size)
    starts = all_windows.ends - (window_size - 1)
    labels = all_windows.labels

    def get_batch(indices: Indices) -> ArrayBatch:
        batch_starts = starts[indices]
        y = labels[indices]
        masks = np.zeros((len(y), *mask_view.shape[1:]), bool)
        for batch_index in y.nonzero()[0]:  # normal windows have empty masks, so only positives are copied
            masks[batch_index] = mask_view[batch_starts[batch_index]]
        return x_view[batch_starts], y, masks

    return Examples(row_indices=all_windows.ends, labels=labels, annotated=all_windows.annotated, get_batch=get_batch)


LOADER = Loader(load_examples=_load_examples, option_names=("window_size", "stride"))
