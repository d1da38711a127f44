"""Long-lived Ray actors, on an embedded Ray or on a cluster."""

import gc
import logging
import os
import queue
import signal
import site
import socket
import sys
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray.exceptions import ObjectLostError, RayActorError, RayError, RayTaskError

from fl_sim.errors import InputError, RunError
from fl_sim.runtime import GC_THRESHOLD
from fl_sim.runtime.machine import keep_freed_memory

T = TypeVar("T")
_TRIES, _PATIENCE_SECONDS = 4, 600
_AHEAD = 6  # calls for each worker; the others go on past a slow attacker, up to this many


class Closed(BaseException):
    """The command was interrupted. Not an `Exception`: no run is to be marked as failed."""


class _Worker:
    def __init__(self, folder: str, home: str | None, plugins: Mapping[str, bytes]) -> None:
        if Path(folder).is_dir():
            os.chdir(folder)
            sys.path.append(folder)
        if home:
            os.environ["HOME"] = home
        if plugins:
            copies = tempfile.mkdtemp(prefix="fl-sim-plugins-")
            for name, source in plugins.items():
                Path(copies, name).parent.mkdir(parents=True, exist_ok=True)
                Path(copies, name).write_bytes(source)
            sys.path.insert(0, copies)
        keep_freed_memory()
        gc.set_threshold(GC_THRESHOLD)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)


class RayPool:
    """Workers hold only caches, so a dead one's call is repeated on any other."""

    def __init__(self, size: int, start_worker: Callable[[], Any]) -> None:
        self.size, self._start_worker = size, start_worker
        self._workers: list[Any] = []
        self._ready: set[Any] = set()
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._callers = ThreadPoolExecutor(size)
        self._closed = False
        for _ in range(size):
            self._hire()

    def share(self, value: object) -> object:
        """A handle to pass to many calls, each of which receives the value."""
        return ray.put(value)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run on the next idle worker."""
        for _ in range(_TRIES):
            worker, is_alive = self._next_idle(), True
            try:
                if self._closed:
                    raise Closed
                return ray.get(worker.call.remote(function, *arguments))
            except RayError as error:
                if self._closed:
                    raise Closed from None
                if isinstance(error, RayTaskError) and isinstance(
                    error.cause, InputError | RunError
                ):
                    raise error.cause from None
                if not isinstance(error, RayActorError | ObjectLostError):
                    raise
                last, is_alive = error, isinstance(error, ObjectLostError)
            finally:
                if is_alive:
                    self._idle.put(worker)
                else:
                    self._ready.discard(worker)
                    self._hire()
        raise RunError(
            f"A worker died {_TRIES} times on the same work: it may be out of memory, a plug-in "
            f"may crash it, or its node may lack fl-sim. Try runtime=local. Ray says: {last}"
        )

    def map(self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """The results in order. Only a few wait to be read, so that they cannot fill the memory."""
        pending: deque[Future[T]] = deque()
        for arguments in calls:
            pending.append(self._callers.submit(self.call, function, *arguments))
            if len(pending) >= _AHEAD * self.size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            ray.kill(worker)

    def _hire(self) -> None:
        """It gets calls only once it runs: after a node is lost, there may be no room for it."""
        worker = self._start_worker()
        self._workers.append(worker)

        def welcome(_: object) -> None:
            self._ready.add(worker)
            self._idle.put(worker)

        worker.__ray_ready__.remote().future().add_done_callback(welcome)

    def _next_idle(self) -> Any:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._closed:
            with suppress(queue.Empty):
                return self._idle.get(timeout=0.5)
            if self._ready:
                deadline = time.monotonic() + _PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                raise RunError(f"Ray has had no room for a worker for {_PATIENCE_SECONDS} seconds.")
        raise Closed


@contextmanager
def ray_pool(
    *,
    workers: int | None,
    useful: int,
    cores: int,
    threads: int,
    gpu: bool,
    address: str | None,
    plugins: Mapping[str, bytes],
) -> Iterator[RayPool]:
    """Without `workers`: one for each GPU or each `threads` cores, up to the `useful` number.

    `plugins` are the user's modules by relative path, for workers on other machines.
    """
    with ExitStack() as stack:
        home = None
        if not ray.is_initialized():
            if threading.current_thread() is threading.main_thread():  # Ray takes it over
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            if address:
                stack.enter_context(_joined(address))
            else:
                stack.enter_context(_embedded(max(cores, (workers or 1) * threads)))
                home = os.environ.get("HOME")
        resources = ray.cluster_resources()
        room, gpus = int(resources.get("CPU", 0)) // threads, int(resources.get("GPU", 0)) * gpu
        size = workers or max(min(gpus or room, room, useful), 1)
        if size > room:
            raise InputError(f"runtime.workers={size}, but the Ray cluster has room for {room}.")
        worker = ray.remote(_Worker).options(
            num_cpus=threads, num_gpus=gpus and 1 / -(-size // gpus)
        )
        pool = RayPool(size, partial(worker.remote, str(Path.cwd()), home, {} if home else plugins))
        stack.callback(pool.close)
        yield pool


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        if (place := urlsplit(address if "://" in address else f"//{address}")).port:
            socket.create_connection((place.hostname, place.port), 10).close()  # Ray tries for long
        _init(address=address)
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at runtime.address={address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


class _QuickNode(Node):
    """Starts in half the time. Flower pins the version of Ray that these names are from."""

    def start_api_server(self, **_: Any) -> None:
        """Nothing here uses the dashboard."""

    def start_monitor(self) -> None:
        """Nor the autoscaler."""

    def start_ray_processes(self) -> None:
        """Ray would look for the new node only once a second."""
        super().start_ray_processes()
        deadline = time.monotonic() + 10
        while not self.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.02)


@contextmanager
def _embedded(cpus: int) -> Iterator[None]:
    # A socket's path is limited to about 100 bytes, which a long TMPDIR would pass.
    parent = os.environ.get("RAY_TMPDIR", "/tmp")
    with tempfile.TemporaryDirectory(prefix="fl-", dir=parent, ignore_cleanup_errors=True) as home:
        # Without this file in its home, Ray asks cloud metadata addresses where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only: Ray's ports run any code
            "RAY_worker_niceness": "0",  # by default any other program starves the workers
            "RAY_max_direct_call_object_size": str(2**22),  # faster than the object store
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
        }
        # The constant is read on import, and a user may have imported Ray before us.
        with (
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            patch("ray._private.node.Node", _QuickNode),
        ):
            try:
                # Ray puts the current folder first on each worker's path, ahead of the libraries.
                with patch.dict(os.environ, environment), chdir(home):
                    _init(address="local", num_cpus=cpus, include_dashboard=False, _temp_dir=home)
                yield
            finally:
                ray.shutdown()


def _init(**options: Any) -> None:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        ray.init(logging_level=logging.ERROR, configure_logging=True, **options)
