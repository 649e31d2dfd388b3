"""The verifier pool: reused processes for code that may hang, crash or fill the memory.

They are not `multiprocessing`'s, which would import the user's main script, and torch with it, and cannot be killed
one by one. A worker is no sandbox: it runs our code and the user's, and never the model's.
"""

import atexit
import fcntl
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import LifoQueue
from typing import Any

import cloudpickle

from rlmodules.registry import PLUGINS, plugin_spec

SIZE = min(os.process_cpu_count() or 1, 8)
THREADS = 32
START_SECONDS = 300.0  # for imports and constructors
# Some of reasoning-gym's questions depend on the order of a set, and so on the hash seed.
_VARIABLES = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class WorkerError(Exception):
    """A call raised, or ended its worker."""


class Stuck(WorkerError):
    """A call ran out of time."""


@dataclass(frozen=True)
class Limits:
    seconds: float = 10.0
    gigabytes: float = 4.0


def concurrently[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` in threads, for calls that wait on a worker or a sandbox."""
    executor = ThreadPoolExecutor(THREADS)
    try:
        return list(executor.map(function, items))
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


class Remote:
    """An object that each worker builds once. Its methods may be called from any thread."""

    _keys = count()

    def __init__(self, build: Callable[[], Any], limits: Limits) -> None:
        self.key, self.build, self.limits = next(self._keys), build, limits

    def call(self, method: str, *arguments: Any) -> Any:
        worker = _IDLE.get()
        try:
            return worker.call(self, method, arguments)
        finally:
            _IDLE.put(worker)


class _Worker:
    """Starts at its first call, and again after it is killed."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    def call(self, remote: Remote, method: str, arguments: tuple[Any, ...]) -> Any:
        if self.process is None or self.process.poll() is not None:
            self._start()
        if remote.key not in self.built:
            build = remote.key, cloudpickle.dumps(remote.build), sys.path, os.getcwd(), PLUGINS
            self._ask(("build", build), START_SECONDS)
            self.built.add(remote.key)
        return self._ask(("call", (remote.key, method, arguments, remote.limits.gigabytes)), remote.limits.seconds)

    def _start(self) -> None:
        self.kill()
        self.built: set[int] = set()
        (self.connection, theirs), (lifeline, self.lifeline) = Pipe(), Pipe(duplex=False)
        with theirs, lifeline:
            numbers = theirs.fileno(), lifeline.fileno()
            code = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}); import {__name__} as w; "
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"{code}w.serve{numbers}"],
                stdin=subprocess.DEVNULL,
                pass_fds=numbers,
                env=os.environ | _VARIABLES,
                start_new_session=True,
            )

    def _ask(self, request: Any, seconds: float) -> Any:
        payload = cloudpickle.dumps(request)
        try:
            self.connection.send_bytes(payload)
            if not self.connection.poll(seconds):
                raise Stuck(f"took more than {seconds:g} s")
            result, error = self.connection.recv()
        except BaseException as failure:  # also Ctrl-C, after which the next caller would get this call's result
            self.kill()
            if isinstance(failure, EOFError | OSError):
                raise WorkerError("ended its process") from None
            raise
        if error:
            raise WorkerError(f"raised {error}")
        return result

    def kill(self) -> None:
        if process := self.process:
            self.process = None
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self.connection.close()
            self.lifeline.close()


_IDLE: LifoQueue[_Worker] = LifoQueue()  # last in, first out: calls that come one by one share one process
for _worker in [_Worker() for _ in range(SIZE)]:
    _IDLE.put(_worker)
    atexit.register(_worker.kill)


class _Server:
    """The worker's side. It is also the import hook that finds the user's files."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        self.plugins: dict[str, str] = {}
        self.memory = resource.getrlimit(resource.RLIMIT_DATA)

    def find_spec(self, name: str, *args: Any) -> Any:
        return plugin_spec(name, self.plugins[name]) if name in self.plugins else None

    def build(self, key: int, build: bytes, path: list[str], folder: str, plugins: dict[str, str]) -> None:
        sys.path[:], self.plugins = path, plugins
        os.chdir(folder)
        resource.setrlimit(resource.RLIMIT_DATA, self.memory)
        self.objects[key] = cloudpickle.loads(build)()

    def call(self, key: int, method: str, arguments: tuple[Any, ...], gigabytes: float) -> Any:
        with suppress(ValueError):  # the machine's own limit is lower
            resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 1e9), self.memory[1]))
        return getattr(self.objects[key], method)(*arguments)


def serve(requests: int, lifeline: int) -> None:
    # When the trainer's end of the lifeline closes, the kernel ends this process group, even in the middle of a call.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    connection, server = Connection(requests), _Server()
    sys.meta_path.insert(0, server)
    with suppress(EOFError, OSError):
        while True:
            request = connection.recv_bytes()
            try:
                action, arguments = cloudpickle.loads(request)
                reply = cloudpickle.dumps((getattr(server, action)(*arguments), None))
            except BaseException as error:  # SystemExit too
                reply = cloudpickle.dumps((None, f"{error!r:.300}"))
            sys.stdout.flush()
            connection.send_bytes(reply)
