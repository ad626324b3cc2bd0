"""A parallel `map`. NumPy releases the GIL, so threads use several cores."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, islice

THREAD_COUNT = min(8, os.process_cpu_count() or 1)


@cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the executor of process `process_id`. Threads do not survive a fork, so a child needs its own."""
    return ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix="gtx")


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, with at most two pending results per thread."""
    iterator = iter(items)
    first_items = list(islice(iterator, 2))
    all_items = chain(first_items, iterator)
    if len(first_items) < 2 or THREAD_COUNT == 1:
        yield from map(function, all_items)
    else:
        yield from _get_executor(os.getpid()).map(function, all_items, buffersize=2 * THREAD_COUNT)
