"""A node's record as an HDF5 file: every raw sample, with what is needed to read it."""

import io
import json
import os
import zlib
from collections.abc import Container
from typing import Any

import h5py
import numpy as np

from remorapy.messages import Problem
from remorapy.record import layout, spool
from remorapy.record.metric import Metric
from remorapy.record.node import NodeRecord, Raw
from remorapy.record.run import Run

_CHUNK_VALUES = 1 << 16
_WORTH_COMPRESSING = 512
_SEAL = b"remorapy crc32 "  # and four bytes, past the end of the HDF5 data, where it ignores them


def create(path: str) -> Any:
    """An HDF5 file built in memory, which `save` writes with plain I/O.

    That needs no file locking, which NFS and DVS may refuse, and the HDF5 library never meets a
    full disk, which it does not survive.
    """
    file = h5py.File(path + os.urandom(4).hex(), "w", driver="core", backing_store=False)
    file.attrs["format"] = spool.FORMAT
    return file


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def save(file: Any, path: str) -> None:
    file.flush()
    image = file.id.get_file_image()
    file.close()
    with layout.replacing(path) as temporary, open(temporary, "wb") as output:
        output.write(image)
        output.write(_SEAL + _checksum(image))
        output.flush()
        if len(image) > 1 << 20:  # the spool is deleted next; a short job isn't worth the wait
            os.fsync(output.fileno())


def _narrowed(values: Any) -> Any:
    """In the narrowest type that loses nothing: fewer bytes to compress, and more of them alike."""
    values = np.ascontiguousarray(values)
    with np.errstate(all="ignore"):
        for kind in ("<i4", "<f4", "<i8"):
            if np.array_equal(narrow := values.astype(kind), values, equal_nan=kind == "<f4"):
                return narrow
    return values


def _store(group: Any, name: str, values: Any) -> Any:
    if values.size < _WORTH_COMPRESSING:
        return group.create_dataset(name, data=values)
    values = _narrowed(values)
    # A column's neighbours in time share their high bytes, which the shuffle filter lines up.
    columns = values.shape[-1]
    chunks = (*(min(n, max(1, _CHUNK_VALUES // columns)) for n in values.shape[:-1]),)
    chunks += (min(columns, _CHUNK_VALUES),)
    return group.create_dataset(name, data=values, chunks=chunks, shuffle=True, compression=1)


def write(record: NodeRecord, path: str) -> None:
    file = create(path)
    about = {name: value for name, value in vars(record).items() if name != "raw"}
    file["about"] = json.dumps(about | {"run": record.run.to_dict()})
    samples, groups = file.create_group("samples", track_order=True), {}
    for name, raw in record.raw.items():
        if raw.collector not in groups:
            groups[raw.collector] = samples.create_group(raw.collector, track_order=True)
            _store(groups[raw.collector], "time_s", raw.time_s)
        dataset = _store(groups[raw.collector], name, raw.values.T)
        dataset.attrs["about"] = json.dumps(
            {
                "metric": raw.metric._asdict(),
                "instances": raw.instances,
                "wraps": raw.wraps.tolist(),
                "ceilings": raw.ceilings.tolist(),
            }
        )
    save(file, path)


def read(path: str, names: Container[str] | None = None) -> NodeRecord:
    """Of these metrics, or all."""
    with open(path, "rb") as stream:
        image = stream.read()
    # HDF5 checks little of what it reads, and may crash on the rest. Its own tools drop the seal.
    is_sealed = image[-4 - len(_SEAL) : -4] == _SEAL
    if is_sealed and _checksum(memoryview(image)[: -4 - len(_SEAL)]) != image[-4:]:
        raise Problem(f"{path} is damaged: its checksum is wrong")
    try:
        with h5py.File(io.BytesIO(image), "r") as file:
            spool.check_format(int(file.attrs["format"]), path)
            about = json.loads(file["about"][()])
            record = NodeRecord(**about | {"run": Run.from_dict(about["run"])})
            for collector, group in file.get("samples", {}).items():
                time_s = group["time_s"][()].astype(float)
                for name in group:
                    if name != "time_s" and (names is None or name in names):
                        record.raw[name] = _read_raw(collector, time_s, group[name])
            return record
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise Problem(f"{path} is damaged: {error}") from error


def _read_raw(collector: str, time_s: Any, dataset: Any) -> Raw:
    about = json.loads(dataset.attrs["about"])
    wraps, ceilings = np.array(about["wraps"]), np.array(about["ceilings"])
    metric = Metric(**about["metric"])
    values = np.ascontiguousarray(dataset[()].T, float)
    return Raw(metric, collector, about["instances"], time_s, values, wraps, ceilings)
