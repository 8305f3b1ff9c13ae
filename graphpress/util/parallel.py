"""Work is spread over the cores by sample and by layer, with one thread each inside ONNX Runtime and torch.

That scales better than their own threads, does not collapse on a busy machine, and gives the same numbers on
any number of cores.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from graphpress.util.device import current_device, on_device

Item = TypeVar("Item")
Result = TypeVar("Result")
MAX_WORKERS = 16  # each holds one sample's activations


_most_cores = MAX_WORKERS


def limit_cores(count: int) -> None:
    """For a process that shares its machine with other workers."""
    global _most_cores
    _most_cores = min(count, MAX_WORKERS)


def cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(available, _most_cores)


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], most: int = MAX_WORKERS
) -> Iterator[Result]:
    """Results in order, from up to `most` workers. Items are drawn as they are needed."""
    workers = min(cores(), most)
    if workers == 1:
        yield from map(function, items)
        return
    device = current_device()

    def call(item: Item) -> Result:
        with on_device(device):
            return function(item)

    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(call, item))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def single_threaded_torch() -> Iterator[None]:
    """NumPy's BLAS as well."""
    import torch
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)
