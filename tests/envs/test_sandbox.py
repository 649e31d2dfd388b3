import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from rlmodules.envs import sandbox as module
from rlmodules.envs.sandbox import Caps, Sandbox, SandboxError
from rlmodules.errors import ConfigError
from rlmodules.workers import concurrently
from tests.runs import ROOT
from tests.sandboxed import needs_sandbox

SMALL = Caps(seconds=0.5, memory_mb=96, processes=8, disk_mb=2, output_mb=0.1)
FORKS = """import os, time
count = 0
try:
    while count < 40:
        if not os.fork():
            time.sleep(60)
        count += 1
except OSError:
    pass
print(count)
"""


@pytest.fixture
def sandbox():
    with Sandbox(SMALL) as made:
        yield made


def running(word):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [file.parent] * file.read_bytes().startswith(word.encode())
    return found


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@needs_sandbox
class TestContainment:
    def test_a_command_gives_its_status_and_streams(self, sandbox):
        result = sandbox.run("wc -c; echo oops >&2; exit 3", stdin="x" * 300_000, merge=False)
        assert (result.status, result.output, result.errors, result.stopped_by) == (3, "300000\n", "oops\n", "")
        assert sandbox.run("cat", stdin="x" * 33 * 2**20).stopped_by == "disk"
        assert sandbox.run("echo a; echo b >&2; printf '\\xff'", stdin="unread" * 50_000).output == "a\nb\n\ufffd"
        assert [sandbox.run(command).status for command in ("a\0b", "#" * 200_000, "kill -9 $$")] == [126, 126, 137]

    def test_files_last_between_commands_and_processes_do_not(self, sandbox):
        word = uuid.uuid4().hex
        assert sandbox.run(f"echo kept > file; setsid bash -c 'exec -a {word} sleep 60' & sleep 0.05").status == 0
        assert not running(word)
        assert sandbox.run("cat file").output == "kept\n"
        with Sandbox() as other:
            assert [other.run(command).output for command in ("ls", "rm -r ~", "echo fine")] == ["", "", "fine\n"]

    def test_proc_shows_neither_the_hosts_boot_options_nor_its_keys(self, sandbox):
        assert sandbox.run("cat /proc/cmdline /proc/keys 2>/dev/null | wc -c").output == "0\n"

    def test_host_files_can_be_neither_read_nor_written(self, sandbox, tmp_path):
        (secret := tmp_path / "secret").write_text("private")
        secret.chmod(0o666)
        assert "private" not in sandbox.run(f"cat {secret} /proc/1/root{secret}").output
        sandbox.run(f"mkdir -p {tmp_path}; echo changed > {secret}; touch {tmp_path}/new")
        assert (secret.read_text(), list(tmp_path.iterdir())) == ("private", [secret])
        assert sandbox.run(f"test -e {ROOT}/main.py").status == 1
        assert set(sandbox.run("ls /etc").output.split()) <= {"alternatives", "group", "ld.so.cache", "passwd"}
        assert sandbox.run("for f in / /dev /etc /usr/bin /opt/bin; do test -w $f && echo $f; done").output == ""

    def test_only_the_named_libraries_can_be_imported(self, sandbox):
        assert "ModuleNotFoundError" in sandbox.run("python -c 'import yaml'").output
        with Sandbox(Caps.of({"libraries": ["numpy"]})) as other:
            assert other.run("python -c 'import numpy; print(numpy.arange(4).sum())'").output == "6\n"

    def test_the_environment_stays_outside(self, monkeypatch):
        monkeypatch.setenv("A_TOKEN", "private")
        with Sandbox() as sandbox:
            output = sandbox.run("env; cat /proc/*/environ").output
        assert "PATH=" in output and "private" not in output

    def test_a_server_on_the_host_is_out_of_reach(self, sandbox):
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.setblocking(False)
            assert sandbox.run(f"echo hello > /dev/tcp/127.0.0.1/{server.getsockname()[1]}").status == 1
            with pytest.raises(BlockingIOError):
                server.accept()

    def test_each_sandbox_has_its_own_cap_on_processes(self):
        def fork(_):
            with Sandbox(Caps(processes=8)) as sandbox:
                return sandbox.run(["python", "-c", FORKS + "time.sleep(0.2)"]).output

        assert concurrently(fork, range(3)) == ["7\n"] * 3

    def test_endless_forking_ends(self, sandbox):
        assert sandbox.run(["python", "-c", FORKS]).output == "7\n", "the cap must hold before it is relied on"
        code = "import os\nwhile True:\n try: os.fork()\n except OSError: pass"
        assert sandbox.run(["python", "-c", code]).stopped_by in ("time", "memory")
        assert sandbox.run("echo fine").output == "fine\n"

    def test_memory_is_capped_per_process_and_in_all(self):
        with Sandbox(Caps(memory_mb=96)) as sandbox:
            assert "MemoryError" in sandbox.run("python -c 'bytes(200 << 20)'").output
            hold = "python -c 'import time; held = b\"x\" * (60 << 20); time.sleep(9)'"
            assert sandbox.run(f"{hold} & {hold} & wait").stopped_by == "memory"
            uncounted = "import ctypes; print(ctypes.CDLL(None).memfd_create(b'file', 0))"
            assert sandbox.run(["python", "-c", uncounted]).output == "-1\n"
            assert sandbox.run("unshare --user true").status != 0

    def test_the_disk_is_capped_in_bytes_and_in_files(self):
        with Sandbox(Caps(disk_mb=2)) as sandbox:
            for file in "file", "/tmp/file", "/dev/shm/file":
                assert "No space left" in sandbox.run(f"head -c 3M /dev/zero > {file}").output
            assert sandbox.run("seq 200000 | xargs touch").stopped_by == "files"
            assert sandbox.run("rm file && echo fine").output == "fine\n"

    def test_endless_output_is_stopped(self, sandbox):
        result = sandbox.run("yes")
        assert (result.stopped_by, len(result.output)) == ("output", int(0.1 * 2**20))

    @pytest.mark.parametrize("command", ["sleep 1000", "while :; do :; done", "kill -STOP $$"])
    def test_time_is_capped(self, sandbox, command):
        result = sandbox.run(f"echo before; {command}")
        assert (result.stopped_by, result.output) == ("time", "before\n")

    def test_waiting_for_a_cpu_is_not_charged(self):
        core = min(os.sched_getaffinity(0))
        code = f"""import os, threading, time
os.sched_setaffinity(0, [{core}])
def work():
    while time.process_time() < 0.15: pass
threading.Thread(target=work).start()"""

        def run(_):
            with Sandbox(Caps(seconds=0.5)) as sandbox:
                return sandbox.run(["python", "-c", code]).status

        assert concurrently(run, range(10)) == [0] * 10

    def test_a_command_cannot_disturb_the_supervisor(self, sandbox):
        sandbox.run("echo kept > /tmp/file; kill -INT 1; kill -STOP 1; kill -KILL 1; prlimit --pid 1 --nofile=0")
        assert sandbox.run("echo forged > /proc/1/fd/1").status == 1
        assert sandbox.run("cat /tmp/file").output == "kept\n"

    def test_the_same_commands_give_the_same_output(self):
        def run(_):
            with Sandbox(files={"given": "text"}) as sandbox:
                sandbox.run("mkdir made; echo hello > made/file")
                return sandbox.run("pwd; id; echo $$; ls -laR --full-time; python -c 'print({*\"abcdef\"}, id(dir))'")

        first, second = map(run, range(2))
        assert first == second and first.status == 0

    def test_a_sandbox_outlives_the_thread_that_started_it(self, sandbox):
        thread = threading.Thread(target=sandbox.run, args=["echo kept > file"])
        thread.start()
        thread.join()
        assert sandbox.run("sleep 0.1; cat file").output == "kept\n"

    def test_closing_ends_a_running_command(self):
        word, sandbox = uuid.uuid4().hex, Sandbox(Caps(seconds=100))
        with ThreadPoolExecutor() as executor:
            result = executor.submit(sandbox.run, f"exec -a {word} sleep 100")
            until(lambda: running(word))
            sandbox.close()
            assert not running(word)
            assert isinstance(result.exception(), SandboxError)
        with pytest.raises(SandboxError, match="closed"):
            sandbox.run("true")

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
    def test_nothing_outlives_the_trainer(self, number, tmp_path):
        word = uuid.uuid4().hex
        code = f"from rlmodules.envs.sandbox import *; Sandbox(Caps(100)).run('exec -a {word} sleep 100')"
        options = {"cwd": ROOT, "env": os.environ | {"TMPDIR": str(tmp_path)}, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, "-c", code], **options) as trainer:
            until(lambda: running(word))
            trainer.send_signal(number)
            trainer.wait(30)
        until(lambda: not running(word))
        assert not list(tmp_path.iterdir())

    def test_caps_too_low_for_python_are_refused(self):
        with pytest.raises(ConfigError, match="Python does not run in the sandbox"):
            Sandbox(Caps(memory_mb=1))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems get another message")
def test_without_a_working_bubblewrap_nothing_runs_and_the_error_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"not installed.*apt install bubblewrap"):
        module.check.__wrapped__(Caps())
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(ConfigError, match=r"No permissions to create new namespace.*user namespaces must be allowed"):
        module.check.__wrapped__(Caps())
    with pytest.raises(ConfigError):
        Sandbox(Caps(seconds=1.23)).run(f"echo > {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"second": 1}, "Did you mean 'seconds'"),
        ({"seconds": 0}, "above 0"),
        ({"disk_mb": "1G"}, "above 0"),
        ({"libraries": "numpy"}, "list of names"),
        (5, "must map"),
    ],
)
def test_wrong_caps_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        Caps.of(options)
