"""Seeded properties of what the launcher and the agents parse, and of the masking of secrets."""

import os
import random
import shutil
import string
import subprocess

import psutil
import pytest

from remorapy.agent import channel
from remorapy.collect.processes.process import TICK_NS, parse_stat, read_stat
from remorapy.launcher import describe
from remorapy.scheduler.slurm.request import parse_request

SEEDS = range(5)


def value(rng, depth=0):
    makers = [
        lambda: None,
        lambda: rng.randrange(-(2**63), 2**64),
        rng.random,
        lambda: rng.randbytes(rng.choice([0, 10, 470, 5000])),
        lambda: os.fsdecode(rng.randbytes(rng.randrange(20)) + b"\n@remorapy "),
        lambda: [value(rng, depth + 1) for _ in range(rng.randrange(4))],
        lambda: {"key": value(rng, depth + 1)},
    ]
    return rng.choice(makers[: 5 if depth > 2 else None])()


def conversation(rng):
    """Each sender's messages, and everyone's lines as srun merges them."""
    senders = ["n1", "n 2", "nœud+1"]
    said = {name: [["kind", n, value(rng)] for n in range(30)] for name in senders}
    queues = [[line for m in said[name] for line in channel.encode(name, *m)] for name in senders]
    lines = []
    while queues := [queue for queue in queues if queue]:
        lines.append(rng.choice(queues).pop(0))
    return said, lines


def decoded(rng, data):
    decoder, heard = channel.Decoder(), {}
    while data:
        size = rng.choice([1, 7, 1000, 1 << 16])
        for sender, message in decoder.feed(data[:size]):
            heard.setdefault(sender, []).append(message)
        data = data[size:]
    return heard


@pytest.mark.parametrize("seed", SEEDS)
def test_messages_survive_merging_noise_and_any_split(seed):
    rng = random.Random(seed)
    said, lines = conversation(rng)
    assert max(map(len, lines)) < 1000
    noise = [
        b"",
        b"",
        b"srun: error\n",
        b"no newline",
        b"\xff\n",
        b"@remorapy cut off",
        b"x" * 9000,
    ]
    heard = decoded(rng, b"".join(rng.choice(noise) + line for line in lines))
    assert ["noise", "srun: error"] in heard.pop("")
    assert heard == said


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lost_line_costs_only_its_own_message(seed):
    rng = random.Random(seed)
    said, lines = conversation(rng)
    for _ in range(20):
        lost = rng.randrange(len(lines))
        heard = decoded(rng, b"".join(lines[:lost] + lines[lost + 1 :]))
        assert all(message in said[name] for name in heard for message in heard[name])
        assert sum(map(len, heard.values())) == sum(map(len, said.values())) - 1


DECOYS = ["MinMemoryCPU=9G", "TimeLimit=00:00:01", "JOB_GRES=gpu:7", "Exclusive=NODE", "x y", "é"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_request_is_read_whatever_names_and_comments_say(seed):
    rng = random.Random(seed)

    def text():
        return " ".join(["a", *rng.sample(DECOYS, rng.randrange(3))])

    def clock(seconds):
        days, rest = divmod(seconds, 86400)
        return f"{days}-" * (days > 0) + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"

    for _ in range(100):
        limit_s = rng.choice([None, 60 * rng.randrange(1, 50_000)])
        elapsed_s, gpus, whole = rng.randrange(10**6), rng.randrange(3) * 4, rng.random() < 0.5
        amount, (unit, scale) = rng.randrange(1, 999), rng.choice([("M", 20), ("G", 30)])
        key, option = rng.choice([("Node", "--mem"), ("CPU", "--mem-per-cpu")])
        request = parse_request(f"""JobId=7 JobName={text()}
   Comment={text()}
   RunTime={clock(elapsed_s)} TimeLimit={clock(limit_s) if limit_s else "UNLIMITED"} TimeMin=N/A
   {rng.choice(["TRES", "AllocTRES"])}=cpu=8,node=2{f",gres/gpu={gpus}" * (gpus > 0)}
   MinCPUsNode=1 MinMemory{key}={amount}{unit} MinTmpDiskNode=0
   OverSubscribe={"NO" if whole else "OK"} Contiguous=0
   Command=/home/{text()}
   WorkDir=/home/{text()}
   StdOut=/home/{text()}
""")
        assert (request.time_limit_s, request.elapsed_before_s) == (limit_s, elapsed_s)
        assert (request.memory_option, request.memory_option_bytes) == (option, amount << scale)
        assert (request.gpus, request.whole_nodes) == (gpus or None, whole)


@pytest.mark.parametrize("shown", ["", "slurm_load_jobs error: Socket timed out", "JobId=7\n Time"])
def test_without_an_answer_nothing_of_the_request_is_known(shown):
    request = parse_request(shown)
    assert (request.time_limit_s, request.memory_option, request.gpus) == (None, None, None)


def process_name(rng):
    return b"".join(rng.choices([b")", b" (", b") Z 1 ", b"\n", b"\xff", b"a"], k=4))[:15]


@pytest.mark.parametrize("seed", SEEDS)
def test_stat_fields_are_found_after_any_name(seed):
    rng = random.Random(seed)
    for _ in range(200):
        name, state = process_name(rng), rng.choice([b"R", b"S", b"Z", b"t"])
        field = {number: rng.randrange(2**64) for number in range(4, rng.choice([45, 53, 60]))}
        stat = parse_stat(
            b"77 (%s) %s %s\n" % (name, state, b" ".join(b"%d" % n for n in field.values()))
        )
        # Numbered as in proc(5).
        assert (stat.pid, stat.name, stat.zombie) == (77, name, state == b"Z")
        assert (stat.parent, stat.started_ticks) == (field[4], field[22])
        assert (stat.faults, stat.children_faults) == (field[10] + field[12], field[11] + field[13])
        assert stat.children_cpu_ns == (field[16] + field[17]) * TICK_NS


def test_stat_of_real_processes_with_such_names():
    rng = random.Random(0)
    for name in {process_name(rng) for _ in range(10)}:
        os.symlink(shutil.which("cat"), name)
        with subprocess.Popen(["cat"], executable=b"./" + name, stdin=-1, stdout=-1) as cat:
            os.write(cat.stdin.fileno(), b"up")
            cat.stdout.read(2)
            stat = read_stat(cat.pid)
            assert (stat.name, stat.parent, stat.forked) == (name, os.getpid(), False)
            born_s = psutil.Process(cat.pid).create_time() - psutil.boot_time()
            assert stat.started_ticks * TICK_NS / 1e9 == pytest.approx(born_s, abs=1.1)


NAMES = ["token", "hf-token", "password", "db_passwd", "secret", "api-key", "api_key", "auth"]
FORMS = [
    lambda name, secret: [f"--{name}={secret}"],
    lambda name, secret: [f"--{name}", secret],
    lambda name, secret: [f"-{name}", secret],
    lambda name, secret: ["env", f"{name.replace('-', '_').upper()}={secret}"],
    lambda name, secret: ["sh", "-c", f"./app --{name} {secret} && echo"],
    lambda name, secret: ["sh", "-c", f"./app --{name}='{secret} {secret}'"],
    lambda name, secret: [f'{{"{name}": "{secret}"}}'],
    lambda name, secret: [f"https://host/data?{name}={secret}&page=2"],
    lambda name, secret: [f"postgres://me:{secret}@host/db"],
    lambda name, secret: ["-H", f"Authorization: Bearer {secret}"],
    lambda name, secret: [f"--user=me:{secret}"],
    lambda name, secret: ["--user", f"me:{secret}"],
    lambda name, secret: ["sh", "-c", f"curl -u me:{secret} host"],
    lambda name, secret: [f"ghp_{secret}"],
]
PLAIN = ["-n", "4", "--max-tokens=512", "--tokenizer", "bpe", "--passes=3", "--key=name", "in.lmp"]
PLAIN += ["--bypass=1", "--author=me", "https://host:8080/a@b", "task-0123456789abcdefgh", "a b"]


@pytest.mark.parametrize("form", range(len(FORMS)))
def test_secrets_are_masked_and_nothing_else(form):
    rng = random.Random(form)
    for _ in range(50):
        secret = "".join(rng.choices(string.ascii_letters + string.digits, k=rng.randrange(16, 60)))
        name = rng.choice([str.lower, str.upper, str.title])(rng.choice(NAMES))
        before, after = (rng.sample(PLAIN, 3) for _ in range(2))
        shown = describe.command(["app", *before, *FORMS[form](name, secret), *after])
        assert secret[:8] not in str(shown)
        assert secret[-8:] not in str(shown)
        assert (shown[1:4], shown[-3:]) == (before, after)


def test_any_bytes_give_a_bounded_command_that_can_be_stored():
    rng = random.Random(0)
    pieces = [b"token", b"=", b"--", b"://", b":", b"@", b"'", b" ", b"\xff", b"a" * 300]
    for _ in range(100):
        argv = [os.fsdecode(b"".join(rng.choices(pieces, k=rng.randrange(80)))) for _ in range(6)]
        assert len(" ".join(describe.command(argv)).encode()) < 8300
