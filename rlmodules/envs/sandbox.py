"""A place to run what a model wrote, on bubblewrap. Nothing here ever runs a command outside it."""

import marshal
import math
import os
import platform
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from rlmodules.envs import confinement, supervisor
from rlmodules.errors import ConfigError, RunError, require
from rlmodules.registry import check_options

SLACK_SECONDS = 120.0  # for the supervisor to start or to answer
_BOOT = "import marshal, sys; exec(marshal.load(sys.stdin.buffer))"
_HELP = (
    "It needs Linux 5.14 or later on x86-64 or ARM64, and bubblewrap 0.7 or later (`apt install bubblewrap`). "
    "Unless you are root, user namespaces must be allowed: sysctl user.max_user_namespaces above 0 and, on Ubuntu, "
    "kernel.apparmor_restrict_unprivileged_userns=0. A Docker container needs `--cap-add SYS_ADMIN --cap-add "
    "NET_ADMIN --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
    "systempaths=unconfined`."
)


class SandboxError(RunError):
    """A sandbox did not start, or was closed. No command is to blame."""


@dataclass(frozen=True)
class Caps:
    """What one command may use, with all that it starts. The disk is shared by the commands of a sandbox."""

    seconds: float = 5.0
    """Of computing and sleeping. Waiting for a busy CPU is free."""
    memory_mb: float = 512
    processes: int = 32
    disk_mb: float = 32
    output_mb: float = 16
    libraries: tuple[str, ...] = ()
    """Installed packages that Python may import, besides its standard library."""

    def __post_init__(self) -> None:
        for name, value in self.numbers.items():
            right = isinstance(value, int | float) and 0 < value < 1e9
            require(right, f"The sandbox's {name} must be a number above 0, not {value!r}.")
        names = self.libraries
        right = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        require(right, f"The sandbox's libraries must be a list of names, not {names!r}.")
        object.__setattr__(self, "libraries", tuple(names))

    @property
    def numbers(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if name != "libraries"}

    @classmethod
    def of(cls, options: dict[str, Any] | None) -> Self:
        """From a config's `sandbox` option."""
        require(isinstance(options, dict | None), f"sandbox must map caps to their values, not be {options!r}.")
        check_options(cls, options or {})
        return cls(**options or {})


@dataclass(frozen=True)
class Result:
    status: int
    """As a shell gives it: 0 is success."""
    stopped_by: str = ""
    """`time`, `memory`, `output` or `files`, if the command was stopped at that cap. `disk` if its input did not fit.
    `crash` if the sandbox died."""
    output: str = ""
    errors: str = ""
    outbox: str = ""
    """What it wrote to the pipe at `supervisor.OUTBOX`."""


class Sandbox:
    """Starts at its first command, with `files` in its folder. Files last until `close`, processes for one command.

    It runs one command at a time. Any thread may close it, also while a command runs.
    Making one is cheap, but raises a ConfigError on a machine where it could not start.
    """

    def __init__(self, caps: Caps | None = None, files: Mapping[str, str] | None = None) -> None:
        self.caps, self.files = caps or Caps(), dict(files or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._closed, self._lock = False, threading.Lock()
        self._check()

    def run(self, command: str | Sequence[str], stdin: str = "", merge: bool = True) -> Result:
        """A string is for bash. With `merge`, errors are part of the output."""
        words = ["bash", "-c", command] if isinstance(command, str) else command
        request = [word.encode(errors="replace") for word in words], stdin.encode(errors="replace"), merge
        if self._closed or not self._process:
            self._start()
        try:
            self._connection.sendall(marshal.dumps(request))
            status, cap, *sizes = supervisor.REPLY.unpack(self._receive(supervisor.REPLY.size))
            return Result(status, cap.decode(), *(self._receive(size).decode(errors="replace") for size in sizes))
        except OSError:
            if self._closed:
                raise SandboxError("The sandbox is closed.") from None
            self._stop()  # the next command gets a fresh one
            return Result(128 + signal.SIGKILL, "crash")

    def close(self) -> None:
        self._closed = True
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _check(self) -> None:
        check(self.caps)

    def _start(self) -> None:
        # Not the model's randomness: it keeps apart the sandboxes of every run on this machine.
        user = 2**30 + secrets.randbelow(2**29) if confinement.is_root() else None
        said = b""
        try:
            with self._lock:
                if self._closed:
                    raise SandboxError("The sandbox is closed.")
                self._spawn()
            settings = self.caps.numbers, self.files, user, confinement.seccomp_filter()
            with suppress(ConnectionError):  # then what it said is the cause
                self._connection.sendall(_supervisor() + marshal.dumps(settings))
            while not said.endswith(supervisor.READY):
                said += self._receive(1)
        except OSError as error:
            self._stop()
            cause = said.decode(errors="replace").strip().rpartition("\n")[2] or error
            raise SandboxError(f"The sandbox cannot start: {str(cause).rstrip('.')}.") from error

    def _spawn(self) -> None:
        # Not --die-with-parent, whose parent is this thread. The supervisor watches its connection instead.
        command = [shutil.which("bwrap") or "bwrap"]
        command += confinement.arguments(math.ceil(self.caps.disk_mb * 2**20), self.caps.libraries)
        with ExitStack() as theirs:
            pipes = []
            for path, text in confinement.ACCOUNTS.items():
                read, write = os.pipe()
                theirs.callback(os.close, read)
                with open(write, "w") as file:
                    file.write(text)
                pipes.append(read)
                command += ["--perms", "0644", "--file", str(read), path]
            command += ["--remount-ro", "/", confinement.PYTHON, "-I", "-S", "-c", _BOOT]
            self._connection, end = socket.socketpair()
            self._connection.settimeout(SLACK_SECONDS + supervisor.PATIENCE * self.caps.seconds)
            number = theirs.enter_context(end).fileno()
            self._process = subprocess.Popen(
                command,
                stdin=number,
                stdout=number,
                stderr=number,
                pass_fds=pipes,
                env=confinement.VARIABLES,
                start_new_session=True,
            )

    def _receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := self._connection.recv(size - len(data))):
                raise ConnectionError("it ended")
            data += part
        return bytes(data)

    def _stop(self) -> None:
        with self._lock:
            if process := self._process:
                self._process = None
                self._connection.shutdown(socket.SHUT_RDWR)
                try:
                    process.wait(SLACK_SECONDS / 10)  # bubblewrap ends last, so nothing is left after it
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
                self._connection.close()


class _Trial(Sandbox):
    def _check(self) -> None:
        """This one is the check."""


@cache
def _supervisor() -> bytes:
    return marshal.dumps(compile(Path(supervisor.__file__).read_bytes(), "supervisor", "exec"))


@cache
def check(caps: Caps) -> None:
    """Run Python once in a sandbox with `caps`, or say what to install or allow."""
    supported = sys.platform == "linux" and platform.machine() in confinement.ARCHITECTURES
    require(supported, f"The sandbox cannot start on {platform.system()} {platform.machine()}. {_HELP}")
    require(shutil.which("bwrap"), f"The sandbox cannot start: bubblewrap is not installed. {_HELP}")
    try:
        with _Trial(caps) as sandbox:
            result = sandbox.run("python -c pass")
    except SandboxError as error:
        raise ConfigError(f"{error} {_HELP}") from error
    require(result.stopped_by != "crash", f"The sandbox ended at its first command. {_HELP}")
    cause = f"it reached the cap on {result.stopped_by}" if result.stopped_by else result.output.strip()[-200:]
    require(result.status == 0, f"Python does not run in the sandbox: {cause or 'it crashed'}. Check its {caps}.")
