"""Stands in for dcgmi, in its formats. $FAKE_DCGM is JSON; calls are logged in $FAKE_NVML.dcgmi.

uuids: DCGM's GPUs in its order. values: {entity: {field: value}}. fields: the supported ones.
migs: [GPU, GPU instance, entity] rows. fails: {subcommand: its message}.
"""

import itertools
import json
import os
import sys
import time

settings, arguments = json.loads(os.environ["FAKE_DCGM"]), sys.argv[1:]
fields = settings.get("fields", range(1001, 1015))
with open(os.environ["FAKE_NVML"] + ".dcgmi", "a") as log:
    print(*arguments, os.getpid(), file=log)


def option(name):
    return arguments[arguments.index(name) + 1]


def dmon():
    asked = option("-e").split(",")
    if not set(map(int, asked)) <= set(fields):
        sys.exit("Error setting watches. Result: -6: Feature not supported")
    names = [f"GPU-I {e[2:]}" if e[:2] == "i:" else f"GPU {e}" for e in option("-i").split(",")]
    for turn in itertools.count():
        if turn % 14 == 0:
            print("#Entity   " + "FIELD        " * len(asked) + "\nID")
        for name in reversed(names):
            values = (settings["values"].get(name, {}).get(field, 0) for field in asked)
            print(f"{name:10}", *(f"{v:<12.3f}" if turn else "N/A" for v in values), flush=True)
        time.sleep(int(option("-d")) / 1000)


if arguments[0] in settings.get("fails", {}):
    sys.exit(settings["fails"][arguments[0]])
if arguments == ["discovery", "-l"]:
    for number, uuid in enumerate(settings["uuids"]):
        print(f"| {number}      | Name: NVIDIA A100   |\n|        | PCI Bus ID: 00000000:4C:00.0 |")
        print(f"|        | Device UUID: {uuid}    |\n+--------+------+")
elif arguments == ["discovery", "-c"]:
    for gpu, rows in itertools.groupby(settings["migs"], lambda row: row[0]):
        print(f"| GPU {gpu}        | GPU {settings['uuids'][gpu]} (EntityID: {gpu})   |")
        for _, instance, entity in rows:
            print(f"| -> I {gpu}/{instance}   | GPU Instance (EntityID: {entity})  |")
            print(f"|    -> CI {gpu}/{instance}/0  | Compute Instance (EntityID: 99)  |")
elif arguments[0] == "profile":
    for field in fields:
        print(f"| A.1            | {field}     | some_active    |")
else:
    dmon()
