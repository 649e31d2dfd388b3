"""What a sandbox can see and ask of the kernel: bubblewrap's arguments, and a seccomp filter."""

import os
import platform
import struct
import sys
from errno import ENOSYS, EPERM
from functools import cache
from importlib import metadata
from pathlib import Path

from rlmodules.envs.supervisor import FOLDER, USER
from rlmodules.errors import ConfigError

PYTHON = "/opt/bin/python"
LIBRARIES = "/opt/libraries"
VARIABLES = {
    "PATH": "/opt/bin:/usr/bin:/bin",
    "HOME": FOLDER,
    "LANG": "C.UTF-8",
    "PYTHONPATH": LIBRARIES,
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONINTMAXSTRDIGITS": "0",
    # Threads and their heaps count against the caps.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
}
ACCOUNTS = {"/etc/passwd": f"user:x:{USER}:{USER}::{FOLDER}:/bin/bash\n", "/etc/group": f"user:x:{USER}:\n"}

# Not all of /usr: images keep their applications in /usr/src and /usr/local.
_SYSTEM = [f"/usr/{name}" for name in ("bin", "lib", "lib64", "libexec", "include", "share")]
_SYSTEM += ["/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]
# A fresh /proc still has the host's boot options, its user's keys and, on some kernels, its processes.
_HIDDEN = ("/proc/cmdline", "/proc/bootconfig", "/proc/keys", "/proc/sched_debug")

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_REFUSED = {  # the number of each call, per architecture
    # Memory that no cap would count, also as a tmpfs in a new namespace.
    "unshare": (272, 97),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # The host's keys and log, and ways round this filter. The C library falls back from clone3 to clone.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "io_uring_setup": (425, 425),
    "clone3": (435, 435),
    # Slowing the supervisor down.
    "setpriority": (141, 140),
    "sched_setscheduler": (144, 119),
    "sched_setattr": (314, 274),
}
_LOAD, _EQUAL, _AT_LEAST, _ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x50000
_BY_FIRST_ARGUMENT = [  # the call, a test of that argument, and whether to allow the call if it holds
    ((41, 198), _EQUAL, 1, True),  # socket: AF_UNIX alone, since some families ignore network namespaces
    ((302, 261), _EQUAL, 0, True),  # prlimit: of the caller alone
    ((56, 220), _ANY_BIT, 0x10000000, False),  # clone: without CLONE_NEWUSER
]


@cache
def seccomp_filter() -> bytes:
    """Classic BPF. An instruction is its code, the jumps if true and if false, and a value."""
    column = list(ARCHITECTURES).index(platform.machine())
    missing, refuse, allow = ((_RETURN, 0, 0, result) for result in (_FAIL | ENOSYS, _FAIL | EPERM, _ALLOW))
    program = [(_LOAD, 0, 0, 4), (_EQUAL, 1, 0, ARCHITECTURES[platform.machine()]), missing]
    program += [(_LOAD, 0, 0, 0), (_AT_LEAST, 0, 1, 0x40000000), missing]  # x32 numbers its calls from there
    for numbers in _REFUSED.values():
        program += [(_EQUAL, 0, 1, numbers[column]), missing]
    for numbers, test, value, allowed in _BY_FIRST_ARGUMENT:
        program += [(_EQUAL, 0, 4, numbers[column]), (_LOAD, 0, 0, 16), (test, allowed, not allowed, value)]
        program += [refuse, allow]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, allow])


@cache
def is_root() -> bool:
    """Not the root of a rootless container, who is an ordinary user to the kernel."""
    users = Path("/proc/self/uid_map")
    return os.geteuid() == 0 and (not users.exists() or users.read_text().split() == ["0", "0", str(2**32 - 1)])


def arguments(disk_bytes: int, libraries: tuple[str, ...]) -> list[str]:
    """All but the generated files and the command."""
    words = [f"--unshare-{name}" for name in ("pid", "net", "ipc", "uts", "cgroup-try")]
    words += ["--as-pid-1", "--hostname", "sandbox", "--chdir", "/", "--cap-drop", "ALL"]
    if is_root():  # the supervisor gives these up before it runs anything
        words += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    else:
        words += ["--unshare-user", "--uid", str(USER), "--gid", str(USER)]
    words += ["--proc", "/proc", "--dev", "/dev"]
    words += [*("--ro-bind", "/dev/null", path) for path in filter(os.path.exists, _HIDDEN)]
    for folder, size in ("/tmp", disk_bytes), ("/dev/shm", 2**16):
        words += ["--perms", "1777", "--size", str(size), "--tmpfs", folder]
    return [*words, "--remount-ro", "/dev", *_system(), *_libraries(libraries)]


def _folders(place: Path) -> list[str]:
    """The parents of `place`, which bubblewrap would otherwise make private to root."""
    return [*("--dir", str(parent)) for parent in reversed(place.parents[:-1])]


def _shown(path: Path, place: Path) -> list[str]:
    return [*_folders(place), "--ro-bind", str(path), str(place)]


@cache
def _system() -> list[str]:
    """The system's programs and the interpreter with its standard library, all read-only."""
    python = Path(sys.executable).resolve()
    if python.is_relative_to(Path(sys.prefix).resolve()) and sys.prefix != sys.base_prefix:  # a copy, in a venv
        python = Path(sys._base_executable).resolve()  # type: ignore[attr-defined]
    prefixes = sorted({Path(sys.base_prefix), Path(sys.base_prefix).resolve()})
    own = [python, *(prefix / name for prefix in prefixes for name in ("lib", "lib64"))]
    words, shown = [], list[Path]()
    for path in filter(Path.exists, [*map(Path, _SYSTEM), *own]):
        if not any(map(path.is_relative_to, shown)):
            linked = path.is_symlink() and any(map(path.resolve().is_relative_to, shown))
            words += ["--symlink", str(path.resolve()), str(path)] if linked else _shown(path, path)
            shown += [] if linked else [path]
    # Installed packages may hold a task's generator or its data.
    private = {found for path in shown for found in path.glob("python3*/*-packages") if found.resolve() == found}
    private |= {Path.cwd(), Path.home(), Path(__file__).resolve().parents[2]}
    private = {path for path in private if any(parent in shown for parent in path.parents)}
    for path in sorted(private):
        if private.isdisjoint(path.parents):
            words += ["--tmpfs", str(path), "--remount-ro", str(path)]
    return [*words, *_folders(Path(PYTHON)), "--symlink", str(python), PYTHON, "--symlink", str(python), f"{PYTHON}3"]


@cache
def modules_of(libraries: tuple[str, ...]) -> set[str]:
    """The names by which a program imports them."""
    return {top.partition(".")[0] for top in _installed(libraries)}


@cache
def _libraries(names: tuple[str, ...]) -> list[str]:
    return [*_shown(path, Path(LIBRARIES, top)) for top, path in _installed(names).items()]


@cache
def _installed(names: tuple[str, ...]) -> dict[str, Path]:
    """The top files and folders of these libraries."""
    paths = {}
    for name in names:
        try:
            library = metadata.distribution(name)
        except metadata.PackageNotFoundError, ValueError:
            raise ConfigError(f"The sandbox's library '{name}' is not installed.") from None
        for top in sorted({file.parts[0] for file in library.files or ()} - {"..", "__pycache__"}):
            paths[top] = Path(str(library.locate_file(top)))
    return paths
