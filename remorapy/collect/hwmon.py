"""The kernel's hardware monitoring chips, and Cray's counters."""

from collections.abc import Iterator

from remorapy.collect.files import Files, integer

CRAY = "sys/cray/pm_counters"
_HWMON = "sys/class/hwmon"


def chips(files: Files, *names: str) -> Iterator[tuple[str, str]]:
    """Name and folder of each chip of these names. Their numbers change from boot to boot."""
    for entry in files.names(_HWMON):
        top = f"{_HWMON}/{entry}"
        # Older drivers keep their files one level down, some with and some without the name.
        name = files.text(f"{top}/name") or files.text(f"{top}/device/name")
        if name in names:
            has_sensors = any("_" in file and file != "of_node" for file in files.names(top))
            yield name, top if has_sensors else f"{top}/device"


def sensors(files: Files, folder: str, kind: str) -> dict[str, str]:
    """The input file of each sensor of a kind ("temp", "energy"), by its label."""
    stems = (name[:-6] for name in files.names(folder) if name.endswith("_input"))
    return {
        files.text(f"{folder}/{stem}_label") or stem: f"{folder}/{stem}_input"
        for stem in stems
        if stem.startswith(kind)
    }


def first_number(data: bytes | None) -> int | None:
    """Cray adds a unit and a time."""
    return integer((data or b"").strip().partition(b" ")[0])
