"""The job runs as if unwrapped: each test runs it both ways, or checks what it saw."""

import os
import pty
import resource
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rigs.running import REMORAPY, Output, python, remorapy, wait_until


def both_ways(command, **options):
    plain, wrapped = (
        subprocess.run([*prefix, *command], capture_output=True, timeout=100, **options)
        for prefix in ([], [REMORAPY, "--no-html"])
    )
    assert b"REMORAPY SUMMARY" in wrapped.stderr
    return plain, wrapped


def test_arguments_are_any_bytes():
    arguments = [b"%s\\0", b"-h", b"--period", b"", b"a b", b"\xff\xfe", b"$(x) *", b"\n", b"--"]
    plain, wrapped = both_ways([b"printf", *arguments])
    assert wrapped.stdout == plain.stdout
    assert b"\xff\xfe\0" in wrapped.stdout


def test_the_environment_is_untouched_and_cannot_break_the_monitor():
    Path("numpy.py").write_text("raise SystemExit('the wrong numpy')")
    Path("encodings.py").write_text("raise SystemExit('the wrong Python')")
    Path("rc").write_text("echo BASH_ENV was read")
    environment = {
        b"PATH": b"/usr/bin:/bin",
        b"XDG_CACHE_HOME": os.environb[b"XDG_CACHE_HOME"],
        b"PYTHONHOME": b"/nowhere",
        b"PYTHONPATH": os.getcwdb(),
        b"BASH_ENV": b"./rc",
        b"BASH_FUNC_module%%": b"() { echo module\n}",
        b"odd.name": b"\xff",
        b"LANG": b"C",
        b"SHLVL": b"7",
        b"OLDPWD": b"/gone",
        b"PS1": b"$ ",
        b"SHELLOPTS": b"xtrace",
        b"python": b"mine",
        b"LONG": b"x" * 100_000,
    }
    plain, wrapped = both_ways(["env", "-0"], env=environment)
    theirs = [entry for entry in wrapped.stdout.split(b"\0") if not entry.startswith(b"REMORA")]
    assert theirs == plain.stdout.split(b"\0")
    assert wrapped.stderr.startswith(b"=====")


@pytest.mark.parametrize("ignored", ["", "PIPE XFSZ INT QUIT HUP CHLD USR1 TERM"])
def test_signal_dispositions_limits_and_umask(ignored):
    def prepare():
        for name in ignored.split():
            signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_IGN)
        if ignored:
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2, signal.SIGALRM})
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 4096))
        os.umask(0o027)

    command = ["grep", "-hE", "^(Sig(Ign|Blk)|Umask|Max)", "/proc/self/status", "/proc/self/limits"]
    plain, wrapped = both_ways(command, preexec_fn=prepare)
    assert wrapped.stdout == plain.stdout
    modes = {path.stat().st_mode & 0o777 for path in Path().glob("remora_*/**/*")}
    assert modes == {0o640, 0o750}


def test_descriptors_are_those_it_was_given():
    script = 'echo in | "$@" bash -c "cat; echo nine >&9; ls /proc/self/fd; cat <&10" 9>&1 10<<<ten'
    plain, wrapped = (
        subprocess.run(["bash", "-c", script, "-", *prefix], capture_output=True).stdout
        for prefix in ([], [REMORAPY])
    )
    assert wrapped == plain
    assert wrapped.startswith(b"in\nnine\n")


def test_closed_standard_streams_stay_closed():
    script = f'{REMORAPY} sh -c "test -e /proc/self/fd/0 -o -e /proc/self/fd/2 || exit 7" <&- 2>&-'
    assert subprocess.run(["bash", "-c", script]).returncode == 7
    assert Output(next(Path().glob("remora_*"))).summary["exit_code"] == 7


@pytest.mark.parametrize(
    ("script", "status"), [("exit 7", 7), ("kill -TERM $$", -15), ("kill -KILL $$", -9)]
)
def test_its_exit_status_is_ours(script, status):
    result = remorapy("sh", "-c", script)
    assert result.returncode == status
    expected = (status, None) if status > 0 else (None, -status)
    assert (result.summary["exit_code"], result.summary["signal"]) == expected


def test_commands_that_cannot_run():
    Path("data").write_text("")
    Path("no-shebang").write_text("exit 5")
    Path("no-shebang").chmod(0o755)
    missing = remorapy("no-such-command")
    assert missing.returncode == 127
    assert missing.warnings == ["remorapy: no-such-command: command not found"]
    assert remorapy("./data").returncode == 126
    assert remorapy("./no-shebang").returncode == 5


def test_a_program_named_like_a_subcommand():
    Path("report").write_text("#!/bin/sh\nexit 3")
    Path("report").chmod(0o755)
    assert remorapy("--", "report", env={"PATH": ".:/bin"}).returncode == 3


SIGNALS = [getattr(signal, f"SIG{n}") for n in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2")]
# A wakeup descriptor gets a byte for each delivery, even if two come before Python's handler runs.
COUNTER = """
    import os, signal, sys
    fd = os.open("seen", os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK)
    for number in (1, 2, 3, 10, 12, 15):
        signal.signal(number, lambda *_: None)
    signal.set_wakeup_fd(fd)
    if len(sys.argv) > 1:
        os.setpgid(0, 0)
    print("up", os.isatty(0), flush=True)
    input()
"""


def deliver_each(send):
    """Returns the signals that the job counted."""
    for count, number in enumerate(SIGNALS, 1):
        send(number)
        wait_until(lambda count=count: len(Path("seen").read_bytes()) >= count)
        time.sleep(0.25)  # a duplicate would come by now
    return list(Path("seen").read_bytes())


@pytest.mark.parametrize("target", ["pid", "group", "group that the job left", "every process"])
def test_signals_arrive_exactly_once(target):
    job = subprocess.Popen(
        [REMORAPY, *python(COUNTER), *["leave"] * ("left" in target)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    job.stdout.readline()
    launcher = psutil.Process(job.pid)
    wait_until(lambda: sum(child.name() == "cat" for child in launcher.children()) == 2)

    def send(number):
        if target == "every process":  # as a scheduler does; but TERM ends the agent
            pids = [
                process.pid
                for process in [launcher, *launcher.children()]
                if number != signal.SIGTERM or "remorapy-python" not in str(process.cmdline()[:5])
            ]
            for pid in pids:
                os.kill(pid, number)
            if number == signal.SIGTERM:
                launcher.send_signal(number)
        else:
            (os.kill if target == "pid" else os.killpg)(job.pid, number)

    assert deliver_each(send) == SIGNALS
    job.communicate(b"\n")
    assert job.returncode == 0
    assert Output(next(Path().glob("remora_*"))).summary["complete"]


def test_a_terminal_with_job_control():
    Path("job.py").write_text(python(COUNTER)[2])
    pid, terminal = pty.fork()
    if not pid:
        os.execvp("bash", ["bash", "--norc", "-i"])
    screen, poll = bytearray(), select.poll()
    poll.register(terminal, select.POLLIN)

    def expect(keys, text):
        start = len(screen)
        os.write(terminal, keys)
        while text not in screen[start:]:
            assert poll.poll(60_000), screen
            screen.extend(os.read(terminal, 4096))

    try:
        expect(f"{REMORAPY} {sys.executable} job.py\n".encode(), b"up True")
        time.sleep(0.5)
        os.write(terminal, b"\x03")
        wait_until(Path("seen").read_bytes)
        expect(b"\x1a", b"Stopped")
        (job,) = [p for p in psutil.Process(pid).children(True) if p.cmdline()[1:] == ["job.py"]]
        wait_until(lambda: job.status() == psutil.STATUS_STOPPED)
        expect(b"fg\n", b"job.py")
        time.sleep(0.5)
        os.write(terminal, b"\x1c")
        wait_until(lambda: len(Path("seen").read_bytes()) > 1)
        time.sleep(0.3)
        expect(b"\n", b"HTML Report")
        expect(b"echo status $?.\n", b"status 0.")
        assert list(Path("seen").read_bytes()) == [signal.SIGINT, signal.SIGQUIT]
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def test_a_signal_while_the_report_is_written_changes_nothing():
    command = [REMORAPY, "-o", "out", "sh", "-c", "echo $$; sleep 0.2; exit 3"]
    job = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    pid = int(job.stdout.readline())
    while psutil.pid_exists(pid):
        time.sleep(0.001)
    sent = 0
    while job.poll() is None:
        os.killpg(job.pid, SIGNALS[sent % len(SIGNALS)])
        sent += 1
        time.sleep(0.01)
    assert sent >= len(SIGNALS)
    assert job.returncode == 3
    assert Output("out").summary["complete"]


def test_a_daemon_left_behind_lives_on_and_does_not_hold_us():
    result = remorapy("sh", "-c", "setsid sleep 300 >/dev/null 2>&1 & echo $!")
    daemon = psutil.Process(int(result.stdout))
    assert daemon.name() in ("sleep", "setsid", "sh")
    daemon.kill()
    assert result.summary["complete"]


def test_nested_and_disabled_just_run_the_command():
    assert remorapy(REMORAPY, "true").stderr.count("REMORAPY SUMMARY") == 1
    disabled = remorapy("sh", "-c", "exit 4", env={"REMORA_DISABLE": "1"})
    assert (disabled.returncode, disabled.stderr) == (4, "")
    assert len(list(Path().glob("remora_*"))) == 1


def test_instances_at_once_take_their_own_directories():
    Path("out").mkdir()
    Path("out/remora_summary.txt").write_text("mine")
    commands = ([REMORAPY, "--no-html", "-o", "out", "sh", "-c", f"exit {n}"] for n in range(5))
    jobs = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    assert [job.wait() for job in jobs] == list(range(5))
    assert sorted(Output(path).summary["exit_code"] for path in Path().glob("out-*")) == [*range(5)]
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]
