"""A spool or an HDF5 file that is cut or corrupted anywhere gives what was written, or nothing."""

from pathlib import Path

import numpy as np
import pytest

from remorapy.messages import Problem
from remorapy.record import hdf5
from remorapy.record.node import SpoolFollower
from remorapy.record.spool import Reader
from remorapy.reduce.condense import condense
from rigs import records


def spool_of(samples):
    random = np.random.default_rng(samples)
    run = records.write_run("job", ["n"], samples - 1.0)
    values = {
        "io.write": random.lognormal(25, 1, samples),
        "io.write_calls": 3,
        "memory.physical": np.r_[random.integers(2**40, size=samples - 1), np.nan],
        "gpu.util:0": 0.95,
        "gpu.sm_active:0": random.random(samples),
    }
    records.write_node(run, "n", records.sample_times(samples - 1, 1), values)
    return Path("job/nodes/n.spool")


def assert_is_a_beginning(record, whole):
    for name, raw in record.raw.items():
        rows = len(raw.time_s)
        assert np.array_equal(raw.time_s, whole.raw[name].time_s[:rows])
        assert np.array_equal(raw.values, whole.raw[name].values[:rows], equal_nan=True)


def places(data):
    """Every byte of the first line and of the last frames, and some of the long first frame."""
    return [*range(40), *range(40, len(data) - 600, 211), *range(len(data) - 600, len(data))]


def test_a_spool_that_grows_is_read_up_to_its_last_whole_frame():
    data = spool_of(8).read_bytes()
    whole, follower = (
        SpoolFollower(Reader("job/nodes/n.spool")).record(),
        SpoolFollower(Reader("growing")),
    )
    lengths = set()
    for size in places(data):
        Path("growing").write_bytes(data[:size])
        for record in filter(None, (follower.record(), SpoolFollower(Reader("growing")).record())):
            assert_is_a_beginning(record, whole)
            assert (record.damage, record.end) == (None, None)
            lengths.add(len(record.raw["io.write"].time_s))
    assert {6, 7, 8} <= lengths
    Path("growing").write_bytes(data)
    assert condense(follower.record()) == condense(whole)


def test_a_corrupted_spool_never_passes_for_whole():
    data = spool_of(8).read_bytes()
    whole, random = SpoolFollower(Reader("job/nodes/n.spool")).record(), np.random.default_rng(1)
    named = 0
    for place in places(data):
        changed = bytearray(data)
        changed[place] ^= random.integers(16, 256)
        Path("changed").write_bytes(changed)
        follower = SpoolFollower(Reader("changed"))
        if record := follower.record():
            for name, raw in record.raw.items():  # frames after the damage are read too
                kept = np.isin(whole.raw[name].time_s, raw.time_s)
                assert np.array_equal(raw.values, whole.raw[name].values[kept], equal_nan=True)
            assert record.end is None or record.damage
        named += bool(follower.damage)
    assert named > 0.9 * len(places(data))  # a wrong length looks like a frame still being written


@pytest.mark.parametrize("samples", [5, 2000])
def test_the_hdf5_file_gives_back_the_same_record(samples):
    record = SpoolFollower(Reader(str(spool_of(samples)))).record()
    hdf5.write(record, "n.h5")
    again = hdf5.read("n.h5")
    assert_is_a_beginning(record, again)
    assert condense(again) == condense(record)
    assert (again.raw["gpu.util"].values == 0.95).all()


def test_a_damaged_hdf5_file_is_refused():
    hdf5.write(SpoolFollower(Reader(str(spool_of(20)))).record(), "n.h5")
    data = Path("n.h5").read_bytes()
    for place in np.random.default_rng(2).integers(len(data) - 20, size=100):
        for changed in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            Path("changed.h5").write_bytes(changed)
            with pytest.raises(Problem, match=r"changed\.h5 is damaged"):
                hdf5.read("changed.h5")
