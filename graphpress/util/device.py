"""The device on which torch makes its tensors. Code that makes them by `torch.as_tensor` needs to know no more."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from graphpress.errors import InputError

CPU = "cpu"
_current = ContextVar("device", default=CPU)


def current_device() -> str:
    return _current.get()


@contextmanager
def on_device(name: str) -> Iterator[None]:
    """For this thread. torch's mode slows every call, so the CPU does without it where it can."""
    if name != current_device():
        import torch
    with nullcontext() if name == current_device() else torch.device(name):
        token = _current.set(name)
        try:
            yield
        finally:
            _current.reset(token)


def check_device(name: str) -> None:
    import torch

    if name != CPU and (torch.device(name).index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(
            f"--device {name} is not there: torch {torch.__version__} sees {count} GPUs. "
            "Install a CUDA build of torch and check the driver, or drop the flag."
        )
    # torch loads its CUDA solvers at their first use, and fails if two threads are first.
    torch.linalg.cholesky_ex(torch.eye(1, device=name))
