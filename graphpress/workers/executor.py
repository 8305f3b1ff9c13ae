"""The one interface through which work is handed out. This module imports nothing heavy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
Job = Callable[[], Callable[[Item], Result]]  # called once in each worker, it gives the function for the items


class Executor(Protocol):
    @property
    def count(self) -> int:
        """How many items are worked on at once."""
        ...

    def map(self, job: Job[Item, Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in order. An item may be worked on twice. Once the last result is taken, every worker is idle."""
        ...

    def close(self) -> None: ...


class InProcess:
    """One item after another; the functions spread each over the cores themselves."""

    count = 1

    def map(self, job: Job[Item, Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(job(), items)

    def close(self) -> None:
        pass


IN_PROCESS = InProcess()


def open_executor(workers: int | None, ray: str | None, warn: Callable[[str], object]) -> Executor:
    if not workers and not ray:
        return IN_PROCESS
    from graphpress.workers.backends import ProcessWorker, RayCluster
    from graphpress.workers.pool import Pool

    if ray:
        cluster = RayCluster(ray)
        return Pool(cluster.worker, workers or cluster.cpus, warn, cluster.close)
    return Pool(lambda: ProcessWorker(workers or 1), workers or 1, warn, lambda: None)
