"""Programs with a known load for the test cluster. Each rank writes down what it used."""

BURN = """\
    #!/usr/bin/python3 -S
    # burn SECONDS [MIB [SLEEP_SECONDS]]
    import os, sys, time
    seconds, mib, sleep_s = map(float, [*sys.argv[1:], 0, 0][:3])
    block = b"x" * int(mib * 2**20)
    while time.process_time() < seconds: pass
    open(f"up.{os.uname().nodename}", "w").close()
    time.sleep(sleep_s)
    with open(os.path.join(os.path.dirname(sys.argv[0]), "used"), "a") as file:
        print(os.uname().nodename, time.process_time(), file=file)
"""


def used_s(cluster, node=None):
    rows = map(str.split, (cluster.cwd / "used").read_text().splitlines())
    return sum(float(seconds) for name, seconds in rows if node in (None, name))


def states(result):
    return {name: node["state"] for name, node in result.summary["nodes"].items()}
