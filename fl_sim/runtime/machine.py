"""Settings of this process that decide its speed, and the last bits of its sums."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import joblib
import scipy.linalg  # noqa: F401 (its BLAS must be loaded for its threads to be limited)
from threadpoolctl import threadpool_limits

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def cores() -> int:
    """Those that this process may use, within a container's quota too."""
    return int(joblib.cpu_count())


def use_threads(threads: int) -> None:
    """Sums depend on how many threads share them, so each thread that computes calls this."""
    if (torch := sys.modules.get("torch")) and torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and the next step faults it back in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_ARENA_MAX, 1)  # other threads' arenas ignore the next limit
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Some of Flower's strategies collect garbage after each array, and torch's heap is large."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def like_a_worker() -> Iterator[None]:
    """Compute here as a Ray worker does, and give the caller its thread counts back."""
    keep_freed_memory()
    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.enter_context(threadpool_limits(1, user_api="blas"))
        yield
