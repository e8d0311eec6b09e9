"""Runs a trial as process 1 of namespaces of its own: it sees and can signal only what it starts.

Orphans come to it, so it can read the job's status after the launcher is killed. Whatever is left
when it ends, the kernel removes.
"""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import traceback

_NEW_MOUNTS, _NEW_PIDS, _NEW_USERS = 0x20000, 0x20000000, 0x10000000
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None, use_errno=True)


def _unshare():
    ids = {"uid_map": os.geteuid(), "gid_map": os.getegid()}
    if _libc.unshare(_NEW_MOUNTS | _NEW_PIDS | _NEW_USERS * bool(ids["uid_map"])):
        raise OSError(ctypes.get_errno(), "can't make namespaces")
    if ids["uid_map"]:
        for name, text in {"setgroups": "deny", **{k: f"0 {v} 1" for k, v in ids.items()}}.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


def _first_process(work, answer):
    try:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        _unshare()
        if pid := os.fork():
            os.waitpid(pid, 0)
            return
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        subprocess.run(
            "mount --make-rprivate / && mount -t proc proc /proc", shell=True, check=True
        )
        assert os.getpid() == 1
        answer.send((work(), None))
    except BaseException:  # noqa: BLE001 - pytest's outcomes too
        answer.send((None, traceback.format_exc()))
    finally:
        os._exit(0)


def isolated(work, timeout_s):
    """What `work` returns."""
    question, answer = multiprocessing.Pipe(duplex=False)
    if not (pid := os.fork()):
        _first_process(work, answer)
    answer.close()
    try:
        assert question.poll(timeout_s), f"the trial hangs after {timeout_s} s"
        result, failure = question.recv()
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    assert not failure, failure
    return result
