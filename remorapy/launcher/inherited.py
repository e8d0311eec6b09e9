"""What this process was given, before bash and Python changed it. The job gets exactly that."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
from typing import NamedTuple, NoReturn

from remorapy.linux import libc
from remorapy.messages import say

_HANDOVER = "REMORA_INHERITED"  # set by bin/remorapy
_CHANGED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
CATCHABLE = {int(number) for number in signal.valid_signals()} - {signal.SIGKILL, signal.SIGSTOP}


def _read(file: str | int) -> bytes:
    with open(file, "rb") as opened:
        return opened.read()


def _strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(items) + 1))(*items, None)


class Inherited(NamedTuple):
    environment: list[bytes]
    ignored: set[int]
    blocked: set[int]
    descriptors: list[int]  # above stderr
    file_limits: tuple[int, int]

    @classmethod
    def take(cls) -> "Inherited":
        """Also makes this process safe to work in, whatever it was given."""
        handover = os.environ.pop(_HANDOVER, "")
        if handover:
            given = _read(int(handover))
        else:
            given = _read("/proc/self/environ") + _read("/proc/self/status")
        *environment, status = given.split(b"\0")
        fields = dict(line.partition(b":")[::2] for line in status.splitlines())
        ignored, blocked = (
            {number for number in CATCHABLE if int(fields.get(name, b"0"), 16) >> (number - 1) & 1}
            for name in (b"SigIgn", b"SigBlk")
        )
        if handover:
            with contextlib.suppress(ChildProcessError, KeyError):
                os.waitpid(int(fields[b"PPid"]), 0)
        else:
            ignored -= _CHANGED_BY_PYTHON
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

        descriptors = []
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                if fd > 2 and os.get_inheritable(fd):
                    os.set_inheritable(fd, False)
                    descriptors.append(fd)
        # A closed stderr stays closed for the job, but none of our files may take its place.
        while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(spare)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        return cls(environment, ignored, blocked, descriptors, limits)

    def _environment(self, variables: dict[str, str]) -> list[bytes]:
        ours = tuple(os.fsencode(f"{name}=") for name in variables)
        kept = [entry for entry in self.environment if not entry.startswith(ours)]
        return kept + [os.fsencode(f"{name}={value}") for name, value in variables.items()]

    def become(self, command: list[str], variables: dict[str, str]) -> NoReturn:
        """Replace this process with the command, as a shell would."""
        for fd in self.descriptors:
            os.set_inheritable(fd, True)
        resource.setrlimit(resource.RLIMIT_NOFILE, self.file_limits)
        for number in (*_CHANGED_BY_PYTHON, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN if number in self.ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.blocked)
        argv = [os.fsencode(argument) for argument in command]
        libc.execvpe(argv[0], _strings(argv), _strings(self._environment(variables)))

        error = ctypes.get_errno()
        unknown = error == errno.ENOENT and "/" not in command[0]
        say(f"{command[0]}: {'command not found' if unknown else os.strerror(error)}")
        os._exit(127 if error == errno.ENOENT else 126)

    def release(self) -> None:
        """Let go of what is now the job's, so that its pipes close when it closes them."""
        null = os.open(os.devnull, os.O_RDWR)
        for fd in (0, 1):
            os.dup2(null, fd)
        for fd in (null, *self.descriptors):
            os.close(fd)
