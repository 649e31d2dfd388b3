"""Process 1 of a sandbox. It runs one command at a time, holds it to the caps, and then ends all that it started.

Commands cannot signal or inspect it. When its connection to the trainer closes it exits, and the kernel then ends the
other processes and frees the files. Every sandbox starts it anew, so it imports little.
"""

import ctypes
import marshal
import os
import resource
import select
import struct
import sys
import time

FOLDER, OUTBOX = "/tmp/user/work", "/dev/shm/outbox"
USER = 1000
READY = b"ready\n"
REPLY = struct.Struct("<i12p3I")  # exit status, the cap that stopped it, and the lengths of the three outputs
MAX_FILES, MAX_OPEN_FILES = 10_000, 128
TICK = 0.02
PATIENCE = 60  # times the cap on seconds, by the wall clock, however busy the machine is
EPOCH = 1_700_000_000

_SIGINT, _SIGKILL, _SIGPIPE, _SIGXFSZ = 2, 9, 13, 25
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _FILTER = 4, 22, 2
_CLONE_NEWUSER, _ADDR_NO_RANDOMIZE = 0x10000000, 0x40000
_PIDFD_OPEN = 434  # on both architectures. Conda's Python is built without `os.pidfd_open`
_LIBC = ctypes.CDLL(None)


def write(path: str, text: str) -> None:
    with open(path, "wb") as file:
        file.write(text.encode(errors="replace"))


def lock_down(libc: ctypes.CDLL, user: int | None, rules: bytes) -> None:
    write("/proc/self/oom_score_adj", "1000")
    if user:  # root is exempt from the cap on processes, and sandboxes that shared a user would share the cap
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
        if libc.unshare(_CLONE_NEWUSER) == 0:  # only so that output never shows the random number
            libc.prctl(_PR_SET_DUMPABLE, 1)
            for name, text in ("setgroups", "deny"), ("uid_map", f"{USER} {user} 1"), ("gid_map", f"{USER} {user} 1"):
                write(f"/proc/self/{name}", text)
    libc.personality(_ADDR_NO_RANDOMIZE)  # output shows addresses too
    for number in _SIGINT, _SIGPIPE, _SIGXFSZ:  # process 1 gets only the signals that it handles
        libc.signal(number, None)
    program = struct.pack("HP", len(rules) // 8, ctypes.cast(ctypes.c_char_p(rules), ctypes.c_void_p).value)
    if libc.prctl(_PR_SET_DUMPABLE, 0) or libc.prctl(_PR_SET_SECCOMP, _FILTER, program):
        sys.exit("the kernel refused the seccomp filter")


def settle(turn: int) -> None:
    """Date changed files by the command's number, so that a listing is the same in every run."""
    paths = [os.path.dirname(FOLDER)]
    for path in paths:
        try:
            if (status := os.lstat(path)).st_mtime > EPOCH + turn:
                os.utime(path, (status.st_atime, EPOCH + turn), follow_symlinks=False)
            if not os.path.islink(path):
                paths += [f"{path}/{name}" for name in os.listdir(path)]
        except OSError:
            continue


def become(command: list[bytes], streams: list[int], caps: dict[str, float]) -> None:
    """In the forked child."""
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.setsid()
        os.makedirs(FOLDER, exist_ok=True)  # a command may have removed it
        os.chdir(FOLDER)
        for limit, value in (
            (resource.RLIMIT_AS, int(caps["memory_mb"] * 2**20)),
            (resource.RLIMIT_NPROC, int(caps["processes"]) + 1),
            (resource.RLIMIT_NOFILE, MAX_OPEN_FILES),
            (resource.RLIMIT_CORE, 1),  # unlike 0, it also stops a dump that is piped to a program of the host
        ):
            hard = resource.getrlimit(limit)[1]
            resource.setrlimit(limit, (value if hard < 0 else min(value, hard),) * 2)
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        os.write(2, f"Cannot run the command: {error}\n".encode())
    finally:
        os._exit(126)


def statuses(folder: str) -> dict[str, list[bytes]]:
    """The fields of each process or thread in a folder of /proc, from its state on."""
    found = {}
    for number in filter(str.isdigit, os.listdir(folder)):
        try:
            with open(f"{folder}/{number}/stat", "rb") as file:
                found[number] = file.read().rpartition(b")")[2].split()
        except OSError:  # it has ended
            continue
    return found


def usage() -> tuple[float, int, bool]:
    """The CPU seconds of all commands so far, their memory in bytes, and whether any of them wants a CPU."""
    processes = statuses("/proc")
    ticks, pages, busy = sum(map(int, processes.pop("1")[13:15])), 0, False
    for number, fields in processes.items():
        try:
            threads = list(statuses(f"/proc/{number}/task").values()) if int(fields[17]) > 1 else [fields]
            ticks += sum(map(int, fields[11:15]))
            pages += max(int(thread[21]) for thread in threads)
            busy |= any(thread[0] in b"RD" for thread in threads)
        except OSError, LookupError, ValueError:
            continue
    return ticks / os.sysconf("SC_CLK_TCK"), pages * resource.getpagesize(), busy


def count_files() -> int:
    return sum(disk.f_files - disk.f_ffree for disk in map(os.statvfs, ("/tmp", "/dev/shm")))


class Meter:
    """A command is charged for computing and for sleeping, but not for waiting its turn on a busy machine."""

    def __init__(self, caps: dict[str, float]) -> None:
        self.caps, self.files = caps, max(count_files(), MAX_FILES)
        self.start = self.last = time.monotonic()
        self.asleep, self.before = 0.0, usage()[0]

    def exceeded(self) -> str:
        if (now := time.monotonic()) - self.last < TICK:
            return ""
        seconds, memory, busy = usage()
        self.asleep += 0 if busy else min(now - self.last, 2 * TICK)
        self.last = now
        if max(seconds - self.before + self.asleep, (now - self.start) / PATIENCE) > self.caps["seconds"]:
            return "time"
        if memory > self.caps["memory_mb"] * 2**20:
            return "memory"
        return "files" if count_files() > self.files else ""


def as_file(stdin: bytes) -> int:
    """Not a pipe, since contest programs ask for their input's size. It has no name, so no other process finds it."""
    if not stdin:  # a full disk must not stop the command that would clear it
        return os.open(os.devnull, os.O_RDONLY)
    path = f"/tmp/{os.urandom(8).hex()}"
    try:
        with open(path, "xb") as file:
            file.write(stdin)
        return os.open(path, os.O_RDONLY)
    finally:
        os.unlink(path)


def run(command: list[bytes], stdin: bytes, merge: bool, outbox: int, caps: dict[str, float]) -> bytes:
    try:
        source = as_file(stdin)
    except OSError:
        return REPLY.pack(128 + _SIGKILL, b"disk", 0, 0, 0)
    (out, out_end), (err, err_end) = os.pipe(), os.pipe()
    meter, limit = Meter(caps), int(caps["output_mb"] * 2**20)
    if not (child := os.fork()):
        become(command, [source, out_end, out_end if merge else err_end], caps)
    ended, outputs = _LIBC.syscall(_PIDFD_OPEN, child, 0), {stream: bytearray() for stream in (out, err, outbox)}
    for stream in outputs:
        os.set_blocking(stream, False)
    cap, ready = "", list[int]()
    while ended not in ready and not cap:
        ready = select.select([0, ended, *outputs], [], [], TICK)[0]
        if 0 in ready:
            os._exit(0)
        for stream in outputs.keys() & ready:
            collect(stream, outputs[stream])
        cap = "output" if sum(map(len, outputs.values())) > limit else meter.exceeded()
    status = end_all(child)
    for stream, output in outputs.items():
        collect(stream, output)
    for stream in source, out, out_end, err, err_end, ended:
        os.close(stream)
    cap = "output" if sum(map(len, outputs.values())) > limit else cap
    kept = [output[:limit] for output in outputs.values()]
    return REPLY.pack(128 + _SIGKILL if cap else status, cap.encode(), *map(len, kept)) + b"".join(kept)


def collect(stream: int, output: bytearray) -> None:
    try:
        output += os.read(stream, 2**20)  # as much as a pipe can hold
    except BlockingIOError:
        return


def end_all(child: int) -> int:
    """The child's exit status, as a shell gives it."""
    codes = {}
    try:
        while True:
            os.kill(-1, _SIGKILL)  # every other process of this sandbox
            number, status = os.wait()
            codes[number] = os.waitstatus_to_exitcode(status)
    except ProcessLookupError, ChildProcessError:
        return codes[child] if codes[child] >= 0 else 128 - codes[child]


def serve() -> None:
    if os.getpid() != 1:
        sys.exit("the supervisor runs only as the first process of a sandbox")
    requests, replies = sys.stdin.buffer, open(1, "wb")  # noqa: SIM115
    caps, files, user, rules = marshal.load(requests)
    lock_down(_LIBC, user, rules)
    os.umask(0o022)
    os.mkfifo(OUTBOX)
    os.makedirs(FOLDER)
    outbox, reply, turn = os.open(OUTBOX, os.O_RDWR), READY, 0
    for name, text in files.items():
        os.makedirs(os.path.dirname(path := os.path.join(FOLDER, name)), exist_ok=True)
        write(path, text)
    while True:
        replies.write(reply)
        replies.flush()
        try:
            command, stdin, merge = marshal.load(requests)
        except EOFError:
            os._exit(0)
        settle(turn := turn + 1)
        reply = run(command, stdin, merge, outbox, caps)


if __name__ == "__main__":
    serve()
