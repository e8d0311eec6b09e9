"""Known loads, compared with what the kernel told the load itself."""

import json
import os
import subprocess
import textwrap
from pathlib import Path

import pytest
from pytest import approx

from rigs.running import MIB, REMORAPY, Output, python, remorapy

LOAD = """
    import mmap, os, resource, signal, time
    MIB = 1 << 20
    def burn(seconds):
        end = time.process_time() + seconds
        while time.process_time() < end: pass
    def filled(mib, *arguments, **options):
        block = mmap.mmap(-1, mib * MIB, *arguments or [mmap.MAP_PRIVATE])
        touch(block)
        return block
    def touch(block):
        for offset in range(0, len(block), 4096): block[offset] = 1
    def workers(count, work):
        pids = [os.fork() or os._exit(work() or 0) for _ in range(count)]
        for pid in pids: os.waitpid(pid, 0)
    def barrier(count):
        with open("barrier", "ab", 0) as file: file.write(b".")
        while os.path.getsize("barrier") < count: time.sleep(0.01)
    def cpu_s():
        return sum(sum(resource.getrusage(who)[:2]) for who in (0, -1))
"""


def load(code):
    return python(textwrap.dedent(LOAD) + textwrap.dedent(code))


@pytest.mark.parametrize("period", [0.1, 10])
def test_cpu_of_hundreds_of_short_children(period):
    code = """
        for _ in range(100): workers(3, lambda: burn(0.003))
        print(cpu_s(), flush=True); os._exit(0)
    """
    result = remorapy("-p", period, *load(code))
    assert result.summary["cpu_s"] == approx(float(result.stdout), rel=0.02)
    assert result.summary["basis"]["cpu"] == "exact"


def test_cpu_of_orphans_that_end_and_that_stay():
    code = """
        def orphan(linger_s):
            if not os.fork():
                os.setsid(); burn(0.5); print(cpu_s(), flush=True); barrier(3)
                os.close(1); os.close(2); time.sleep(linger_s)
        workers(1, lambda: orphan(0)); workers(1, lambda: orphan(3))
        barrier(3); time.sleep(0.3)
        print(cpu_s(), flush=True); os._exit(0)
    """
    result = remorapy("-p", 0.1, *load(code))
    assert result.summary["cpu_s"] == approx(sum(map(float, result.stdout.split())), rel=0.02)


def test_children_that_the_kernel_forgets_give_a_lower_bound():
    code = """
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if not os.fork():
            burn(0.6); print(cpu_s(), flush=True); time.sleep(1); barrier(2); os._exit(0)
        barrier(2); time.sleep(0.5)
        print(cpu_s(), flush=True); os._exit(0)
    """
    result = remorapy("-p", 0.1, *load(code))
    assert result.summary["cpu_s"] == approx(sum(map(float, result.stdout.split())), rel=0.03)
    assert result.summary["basis"]["cpu"] == "lower bound"


def test_another_process_of_the_user_is_not_counted():
    """It is even the launcher's child, and ends while the job runs."""
    Path("other.py").write_text(load("block = filled(200); burn(1); open('done', 'w')")[2])
    script = f'python other.py & exec {REMORAPY} -o out -p 0.1 python -c "$0"'
    job = "import os, time\nwhile not os.path.exists('done'): time.sleep(0.1)\ntime.sleep(0.5)"
    subprocess.run(["bash", "-c", script, job], check=True)
    summary = Output("out").summary
    assert summary["cpu_s"] < 0.3
    assert summary["memory_peak_bytes"] < 30 * MIB


@pytest.mark.parametrize("after", ["", "time.sleep(2.5)"], ids=["then exits", "then lives on"])
def test_a_spike_between_samples(after):
    result = remorapy("-p", 2, *load(f"filled(400).close(); {after}"))
    assert result.summary["memory_peak_bytes"] == approx(404 * MIB, rel=0.03)
    assert result.summary["memory_peak_upper_bytes"] >= result.summary["memory_peak_bytes"]


def test_one_process_that_faults_all_the_time_has_tight_bounds():
    summary = remorapy("-p", 30, *load("for _ in range(10): filled(50).close()")).summary
    assert summary["memory_peak_upper_bytes"] == approx(55 * MIB, rel=0.15)


@pytest.mark.parametrize(
    ("code", "mib"),
    [
        ("block = filled(400); workers(4, lambda: time.sleep(1.5))", 400),
        ("block = filled(400, mmap.MAP_SHARED); workers(4, lambda: hold(touch(block)))", 400),
        ("block = filled(120); workers(4, lambda: time.sleep(0.7) or hold(touch(block)))", 600),
        ("workers(4, lambda: hold(filled(100)))", 400),
        ("workers(4, lambda: hold(filled(100, mmap.MAP_SHARED)))", 400),
    ],
    ids=["forked", "shared", "copied on write", "private", "shared by nobody"],
)
def test_pages_count_once(code, mib):
    result = remorapy("-p", 0.2, *load(f"def hold(_): barrier(4); time.sleep(1.5)\n{code}"))
    assert result.summary["memory_peak_bytes"] == approx((mib + 8) * MIB, rel=0.08)


@pytest.mark.parametrize("period", [2, 30], ids=["seen later", "never seen"])
def test_several_unseen_spikes_give_both_bounds(period):
    code = f"""
        def spike():
            block = filled(100); barrier(4); block.close(); time.sleep({2.5 * (period == 2)})
        workers(4, spike)
    """
    result = remorapy("-p", period, *load(code))
    assert 100 * MIB <= result.summary["memory_peak_bytes"] <= 440 * MIB
    assert result.summary["memory_peak_upper_bytes"] >= 400 * MIB
    if result.summary["memory_peak_bytes"] < 200 * MIB:
        assert "between samples" in result.text


def test_page_cache_is_not_the_jobs_memory():
    code = """
        with open("big", "w+b") as file:
            for _ in range(300): file.write(bytes(MIB))
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            sum(mapped[offset] for offset in range(0, len(mapped), 4096))
            time.sleep(1)
        os.unlink("big")
    """
    assert remorapy("-p", 0.2, *load(code)).summary["memory_peak_bytes"] < 30 * MIB


def test_storage_bytes_count_once_and_pipes_are_apart():
    script = """
        sh -c 'dd if=/dev/zero of=data bs=1M count=64 conv=fsync status=none; sleep 0.3'
        dd if=data bs=1M iflag=direct status=none | cat | cat >/dev/null
        cat data >/dev/null; sleep 0.3; cat /proc/$$/io
    """
    result = remorapy("-p", 0.05, "sh", "-c", script)
    kernel = {k[:-1]: int(v) for k, v in map(str.split, result.stdout.splitlines())}
    if not kernel["write_bytes"]:
        pytest.skip("the temporary directory is not on a disk")
    summary = result.summary
    assert summary["write_bytes"] == approx(64 * MIB, rel=0.02)
    assert summary["read_bytes"] == approx(kernel["read_bytes"], rel=0.02)
    assert summary["read_bytes"] >= 64 * MIB
    assert summary["syscall_read_bytes"] == approx(kernel["rchar"], rel=0.001)
    assert summary["syscall_write_bytes"] == approx(5 * 64 * MIB, rel=0.001)


def test_a_command_of_milliseconds_gets_a_valid_report():
    result = remorapy("sleep", "0.01")
    summary = result.summary
    assert (summary["complete"], summary["exit_code"], summary["findings"]) == (True, 0, [])
    assert summary["elapsed_s"] >= 0.01
    assert 0 < summary["cpu_s"] < 0.05
    assert (summary["memory_peak_bytes"] or 0) < 4 * MIB  # not the launcher's, from before exec
    assert result.node["state"] == "ok"
    assert {row["name"] for row in result.job.nodes[0].table("processes")} <= {"sleep"}
    assert max(map(len, [line for line in result.text.splitlines() if "/" not in line])) <= 80


def test_the_process_table():
    code = """
        import threading
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        open("/proc/self/comm", "wb", 0).write(b"a) (b \\xff")
        block = filled(50); burn(0.5); time.sleep(0.5)
        print(os.getpid(), min(os.sched_getaffinity(0)), time.process_time())
    """
    result = remorapy("-p", 0.05, "env", "PMI_RANK=7", *load(code))
    pid, cpu, cpu_s = result.stdout.split()
    (row,) = result.job.nodes[0].table("processes")
    assert (row["pid"], row["name"], row["rank"]) == (int(pid), "a) (b \\xff", 7)
    assert (row["threads"], row["cpus"]) == (2, cpu)
    assert row["cpu_s"] == approx(float(cpu_s), abs=0.05)
    assert row["memory_peak_bytes"] == approx(55 * MIB, rel=0.1)


def test_the_table_stays_bounded_when_thousands_come_and_go():
    script = "for n in $(seq 12); do for m in $(seq 100); do sleep 0.4 & done; wait; done"
    node = remorapy("-p", 0.05, "bash", "-c", script).job.nodes[0]
    rows = node.table("processes")
    assert len(rows) < 330
    assert sum(row["count"] for row in rows) > 600


def test_one_rank_a_core_is_full_efficiency_on_an_smt_node():
    cpus = sorted(os.sched_getaffinity(0))
    for cpu in cpus:
        topology = Path(f"root/sys/devices/system/cpu/cpu{cpu}/topology")
        topology.mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(",".join(map(str, cpus)))
    summary = remorapy("--sysroot", "root", *load("burn(0.3)")).summary
    assert summary["cores"] == 1
    assert summary["cpu_efficiency"] == approx(summary["cpu_s"] / summary["elapsed_s"], rel=0.02)


def test_no_secret_is_stored():
    secrets = [f"hunter{n}xyz" for n in range(9)]
    command = [
        f"--token={secrets[0]}",
        "--password",
        secrets[1],
        f"https://me:{secrets[2]}@example.org/data?api_key={secrets[3]}&page=2",
        f"AWS_SECRET_ACCESS_KEY={secrets[4]}",
        f"curl -H 'Authorization: Bearer {secrets[5]}' --api-key {secrets[6]} --fast",
        f'{{"password": "{secrets[7]}"}}',
        "--max-tokens=512",
        "--key=name",
    ]
    environment = {"MY_TOKEN": secrets[8], "SLURM_JWT": secrets[8], "OMP_NUM_THREADS": "3"}
    result = remorapy("true", *command, env=environment)
    stored = b"".join(path.read_bytes() for path in result.directory.rglob("*") if path.is_file())
    assert [secret for secret in secrets if secret.encode() in stored] == []
    shown = json.dumps(result.summary["command"])
    for kept in ("--token=***", "example.org/data", "page=2", "--fast", "tokens=512", "key=name"):
        assert kept in shown
    assert result.summary["environment"]["OMP_NUM_THREADS"] == "3"
