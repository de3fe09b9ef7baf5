"""Damaged and hostile files are refused, and a failed save leaves the old file whole."""

import errno
import io
import os
import pickle
import stat
import zipfile

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt.storage import limits
from tests.storage import forge, samples
from tests.stress import fuzz_state_files, kill_during_save

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs a POSIX system")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state"


def refused(path, data, reason):
    forge.put(path, data)
    message, memory = forge.refusal(path)
    assert reason in message and repr(str(path)) in message
    assert memory < 2**25


def test_every_changed_byte_and_every_cut_is_caught(path):
    data = samples.file("subspace-dual").read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]):
            forge.put(path, damaged)
            with pytest.raises(icl.StateFileError, match="checksum"):
                icl.load(path)


def test_foreign_and_missing_files(path):
    stream = io.BytesIO()
    np.savez(stream, header=np.zeros(3))
    for data in (b"", b"a,b\n1,2\n", pickle.dumps([1]), stream.getvalue()):
        refused(path, data, "not a state file")
    refused(path, forge.packed({"format": "other"}, {}), "not a state file")
    refused(path, forge.packed(b"[" * 10**5, {}), "not JSON")
    for other, reason in ((path / "below", "directory"), (path.parent, "regular"), (3, "got int")):
        with pytest.raises(icl.StateFileError, match=reason):
            icl.load(other)


def test_a_newer_version(path):
    refused(
        path, forge.packed({"format": "icl-opt", "version": 99}, {}), "version 99, from a newer"
    )


def test_another_shape():
    w = cp.Variable((3, 1))
    with pytest.raises(icl.StateFileError, match=r"\[\(3,\)\], and w has \[\(3, 1\)\]"):
        icl.load(samples.file("ideal-exact"), w)
    assert w.value is None


class Planted:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_a_pickle_is_not_run(path):
    header, arrays = forge.unpack(samples.file("set-affine"))
    arrays["a0"] = np.array([Planted(path.parent / "ran")])
    refused(path, forge.packed(header, arrays), "type |O")
    assert not (path.parent / "ran").exists()


def test_archives_that_claim_more_than_they_hold(path):
    header, arrays = forge.unpack(samples.file("set-affine"))
    stream = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
    np.lib.format.write_array_header_1_0(stream, claim)
    refused(path, forge.packed(header, arrays | {"a0": stream.getvalue()}), "shape does not match")
    zeros = arrays | {"a0": np.zeros(10**6)}
    refused(path, forge.packed(header, zeros, zipfile.ZIP_DEFLATED), "compressed")
    data = bytearray(forge.packed(header, arrays))
    entry = data.index(b"PK\x01\x02")
    data[entry + 20 : entry + 28] = (2**31).to_bytes(4, "little") * 2
    refused(path, forge.sealed(bytes(data)), "claim more bytes")


ONE = {"op": "constant", "value": 1.0}
MEAN = {"op": "geo_mean_approx", "args": [1], "p": [1] * 999, "max_denom": 1024}
WIDE = {"layout": "csr", "shape": [1, 10**9], "data": "none", "indices": "i", "indptr": "p"}


def spread(*shape):
    return {"op": "promote", "args": [0], "shape": shape}


def doubling(op):
    return [ONE, *({"op": op, "args": [k, k], "shape": []} for k in range(60))]


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ([{"op": "constant", "value": WIDE}], "more memory"),
        ([ONE, spread(10**9), {"op": "take", "args": [1], "positions": "p"}], "more memory"),
        ([ONE, spread(10**9, 1), spread(1, 10**9), {"op": "multiply", "args": [1, 2]}], "memory"),
        ([ONE, spread(999), MEAN], "more memory"),
        (doubling("maximum"), "more memory"),
        (doubling("add"), "a sum itself"),
        ([ONE, *({"op": "neg", "args": [k], "shape": []} for k in range(9000))], "more memory"),
        ([ONE, {"op": "neg", "args": [1], "shape": []}], "from 0 to 0"),
        ([ONE, {"op": "neg", "args": [0], "shape": [2]}], "shape must be ()"),
        ([{"op": "system"}], "a name that the format knows"),
    ],
)
def test_expressions_that_would_explode(nodes, reason, path):
    header, arrays = forge.unpack(samples.file("set-affine"))
    arrays |= {"none": np.zeros(0), "i": np.zeros(0, dtype=int), "p": np.zeros(2, dtype=int)}
    refused(path, forge.packed(header | {"nodes": nodes}, arrays), reason)


@pytest.mark.parametrize(
    ("name", "place", "value", "reason"),
    [
        ("set-affine", "variables 0 shape", [10**5, 10**5], "more memory"),
        ("set-affine", "variables 0 shape", [3], "an array of 3 entries"),
        ("set-affine", "bodies 0 origin", np.full((2, 1), np.nan), "finite"),
        ("set-affine", "bodies 0 fixed", np.ones((3, 2)), "no more directions"),
        ("set-affine", "bodies 0 units", np.ones(2, dtype=np.float32), "float64"),
        ("set-affine", "bodies 0 extra", 10**10, "more memory"),
        ("set-affine", "sets 0 point", None, "a set with a point"),
        ("set-affine", "set", -1, "from 0 to 0"),
        ("set-extra", "bodies 0 blocks 0 rows extra shape", [1, 1], "shape"),
        ("set-second-order", "bodies 0 blocks 0 width", 2, "whole groups"),
        ("relaxed-number", "learner settings slack value", "nan", "at least 0"),
        ("relaxed-number", "learner attributes", {"learn": 1}, "does not have itself"),
        ("relaxed-number", "learner attributes", {"_past": 1}, "does not have itself"),
        ("relaxed-number", "tasks 0 local", [0], "cannot be local"),
    ],
)
def test_damage_behind_a_right_checksum(name, place, value, reason, path):
    header, arrays = forge.unpack(samples.file(name))
    *route, last = [int(key) if key.isdigit() else key for key in place.split()]
    parent = header
    for key in route:
        parent = parent[key]
    if isinstance(value, np.ndarray):
        arrays[parent[last]] = value
    else:
        parent[last] = value
    refused(path, forge.packed(header, arrays), reason)


def test_a_sparse_index_out_of_range(path):
    header, arrays = forge.unpack(samples.file("set-extra"))
    blocks = header["bodies"][0]["blocks"]
    arrays[blocks[0]["rows"]["extra"]["indices"]] += 1000
    refused(path, forge.packed(header, arrays), "indices must be an array of numbers from 0")


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_HEADER_BYTES"])
def test_the_limits_on_size_hold_both_ways(limit, path, monkeypatch):
    state = samples.load("set-affine")
    monkeypatch.setattr(limits, limit, 100)
    for attempt in (lambda: state.save(path), lambda: samples.load("set-affine")):
        with pytest.raises(icl.StateFileError, match="past the limit"):
            attempt()
    assert not path.exists()


def test_what_could_not_be_loaded_is_not_saved(path):
    learner = icl.IdealLearner(cp.Variable())
    learner.spare = cp.Variable(10**9)
    with pytest.raises(icl.StateFileError, match=r"could not be loaded again.*more memory"):
        learner.save(path)
    assert not path.exists()


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_only_the_old_file(step, error, path, monkeypatch):
    def fail(*_):
        raise error

    path.write_bytes(b"old")
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(icl.StateFileError if isinstance(error, OSError) else KeyboardInterrupt):
        samples.load("set-affine").save(path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_paths_that_cannot_be_written(path):
    state = samples.load("set-affine")
    for target in (path / "no folder", path.parent, f"{path}{os.sep}", "", None):
        with pytest.raises(icl.StateFileError):
            state.save(target)
    assert not list(path.parent.iterdir())


@posix
def test_links_and_permissions_are_kept(path):
    link = path.with_name("n" * 250)
    path.touch(0o600)
    link.symlink_to(path)
    samples.load("set-affine").save(link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert icl.load(path).dim == 1


@pytest.mark.slow
def test_fuzzing(tmp_path):
    counts, faults = fuzz_state_files.run(200, 0, tmp_path)
    assert not faults and counts.total() == 200


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kills(tmp_path):
    counts = kill_during_save.run(8, 0, tmp_path, size=5000)
    assert counts["old"] + counts["new"] == 8
