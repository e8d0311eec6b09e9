"""Flags, variables and config files."""

import random
from pathlib import Path

import pytest

from remorapy import hosts
from remorapy.units import parse_bytes, size
from rigs.running import remorapy


def user_config(content):
    Path(".config/remorapy").mkdir(parents=True, exist_ok=True)
    Path(".config/remorapy/config.toml").write_bytes(content)


@pytest.mark.parametrize(
    "flags",
    [["--bogus"], ["-p", "fast"], ["-p", "0"], ["--collectors", "cpux"], ["--hostfile", "absent"]],
)
def test_a_wrong_flag_exits_before_the_job(flags):
    result = remorapy(*flags, "touch", "ran")
    assert (result.returncode, len(result.warnings)) == (2, 1)
    assert flags[0] in result.stderr
    assert list(Path().iterdir()) == []


def test_a_wrong_value_elsewhere_only_warns():
    user_config(b"finish_timeout = 'soon'\ncolour = 1\n")
    result = remorapy("true", env={"REMORA_PERIOD": "fast"})
    timeout, period = [line for line in result.warnings if "the default" in line]
    assert "finish_timeout = 'soon'" in timeout
    assert "(30)" in timeout
    assert "REMORA_PERIOD=fast" in period
    assert "1 s for 10 minutes" in period
    assert len(result.warnings) == 3
    assert result.summary["complete"]


@pytest.mark.parametrize("content", [b"period = = 2", b"\xff\xfe", b"#" * (2 << 20)], ids=range(3))
def test_an_unreadable_config_only_warns(content):
    user_config(content)
    result = remorapy("--no-html", "true")
    (warning,) = result.warnings
    assert "config.toml" in warning
    assert result.summary["complete"]


def test_the_order_of_precedence():
    def period(*flags, **env):
        result = remorapy(
            "--no-html", *flags, "true", env=env | {"REMORA_SITE_CONFIG": "site.toml"}
        )
        assert result.warnings == []
        return result.job.settings.period

    Path("site.toml").write_text("period = 5")
    assert period() == 5
    user_config(b'\xef\xbb\xbf\r\n# mine\r\nPeriod = "4 S"\r\n')
    assert period() == 4
    assert period(REMORA_PERIOD="3\r") == 3
    assert period("--period=2m", REMORA_PERIOD="3") == 120


def test_remoras_variables():
    env = {"REMORA_MODULES": "MEMORY, eth impi", "REMORA_PLOT_RESULTS": "0", "REMORA_TMPDIR": "tmp"}
    result = remorapy("true", env=env)
    assert set(result.node["collectors"]) == {"memory", "ethernet", "marks"}
    assert result.summary["cpu_s"] is None
    assert not (result.directory / "remora_summary.html").exists()
    assert list(result.directory.glob("nodes/*.h5"))
    assert list(Path("tmp").iterdir()) == []
    basic = remorapy("--no-html", "true", env={"REMORA_MODE": "basic"})
    assert set(basic.node["collectors"]) == {"cpu", "memory", "processes", "marks"}
    assert "numa" not in remorapy("--no-html", "--collectors", "-numa", "true").node["collectors"]


def test_help_fits_a_screen_and_starts_with_examples():
    lines = remorapy("--help").stdout.splitlines()
    assert "remorapy srun" in "".join(lines[:4])
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80


def test_host_files_as_people_write_them():
    rng = random.Random(1)
    forms = [
        "{}",
        "{} slots=4",
        "{}:4",
        "{}\tslots = 4 max_slots=8",
        "  {}  # mine",
        "{} 4 all.q@x U",
    ]
    for _ in range(200):
        names = [f"n{rng.randrange(20)}" for _ in range(rng.randrange(1, 30))]
        lines = [
            rng.choice(forms).format(name) + rng.choice(["", "\n", "\n#n99"]) for name in names
        ]
        newline, encoding = rng.choice(["\n", "\r\n"]), rng.choice(["utf-8", "utf-8-sig"])
        Path("hosts").write_text("\n".join(lines), encoding, newline=newline)
        assert hosts.read_hostfile("hosts") == list(dict.fromkeys(names))
        assert sorted(hosts.expand(hosts.fold(set(names)))) == sorted(set(names))


@pytest.mark.parametrize("text", ["", "-oProxyCommand=x", "$(reboot)", "n[1-999999999]", "n[1-"])
def test_lists_that_are_not_hosts_are_refused(text):
    assert remorapy("--hosts", text, "true").returncode == 2


def test_sizes_read_back_as_printed():
    assert {parse_bytes(text) for text in ("4G", "4gb", " 4 GiB\r", "4096M")} == {4 << 30}
    rng = random.Random(2)
    for _ in range(1000):
        value = round(2 ** rng.uniform(0, 55))
        assert parse_bytes(size(value)) == pytest.approx(value, rel=0.006)


def test_an_output_directory_that_we_stand_in_gets_the_results_inside():
    Path("work").mkdir()
    assert remorapy("--no-html", "-o", ".", "true", cwd="work").returncode == 0
    (summary,) = Path().glob("**/remora_summary.json")
    assert summary.parent.parent == Path("work")


def test_options_before_a_subcommand_are_refused():
    result = remorapy("-p", 1, "scale", "--vary", "threads=1", "true")
    assert (result.returncode, "options of scale go after it" in result.stderr) == (2, True)
    assert not list(Path().glob("remora_*"))
