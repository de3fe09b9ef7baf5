"""The file itself: an uncompressed npz that ends in a checksum, and is replaced atomically."""

from __future__ import annotations

import hashlib
import math
import os
import re
import secrets
import stat
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from icl_opt.errors import StateFileError
from icl_opt.geometry.matrices import Array
from icl_opt.storage.limits import check_size

# The archive's comment is this mark, and then the SHA-256 in hexadecimal of every byte before it.
MARK = b"icl-opt sha256 "
_DIGITS = 64
_CHUNK = 2**20

# Booleans, integers, floats, dates and durations: nothing that holds a pointer.
_DTYPE = re.compile(r"\|b1|\|[iu]1|<[iu][248]|<f[248]|<[mM]8\[\w+\]")

# An upper bound on what ZIP and npy add to each array.
_OVERHEAD = 1024


def is_storable(dtype: np.dtype) -> bool:
    return _DTYPE.fullmatch(dtype.str) is not None


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    check_size(sum(array.nbytes + _OVERHEAD for array in arrays.values()))
    with _replacing(path) as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_STORED) as archive:
            archive.comment = MARK + b"0" * _DIGITS
            for name, array in arrays.items():
                # A bare `ZipInfo` has a fixed date, so equal states give equal files.
                entry = zipfile.ZipInfo(f"{name}.npy")
                entry.file_size = array.nbytes + _OVERHEAD  # by this, zipfile chooses ZIP64
                with archive.open(entry, "w") as member:
                    np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
        end = file.seek(0, os.SEEK_END) - _DIGITS
        digest = _digest(file, end)
        file.seek(end)
        file.write(digest)


def read_arrays(path: str) -> dict[str, Array]:
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
        raise StateFileError("it is not a regular file.")
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        check_size(size)
        _check_seal(file, size)
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
                raise StateFileError("it has a compressed member, which a state file never has.")
            # Members may overlap, and so add up to far more than the file.
            if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
                raise StateFileError("it is damaged: its members claim more bytes than it has.")
            return {e.filename.removesuffix(".npy"): _member(archive, e) for e in entries}


def _check_seal(file: IO[bytes], size: int) -> None:
    file.seek(max(size - len(MARK) - _DIGITS, 0))
    seal = file.read()
    if not seal.startswith(MARK):
        raise StateFileError(
            "it is not a state file of icl-opt, or it was cut short or repacked: the checksum "
            "at its end is missing."
        )
    if _digest(file, size - _DIGITS) != seal[len(MARK) :]:
        raise StateFileError("it is damaged: its checksum does not match. Use another copy.")


def _digest(file: IO[bytes], end: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, end, _CHUNK):
        digest.update(file.read(min(_CHUNK, end - start)))
    return digest.hexdigest().encode()


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    with archive.open(entry) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise StateFileError("it is damaged: an array is not in npy format 1.0.")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if not is_storable(dtype):
            raise StateFileError(f"it holds an array of type {dtype.str}, which is not allowed.")
        # NumPy allocates what the header claims before it reads anything.
        claimed = math.prod(shape) * dtype.itemsize
        if min(shape, default=0) < 0 or member.tell() + claimed != entry.file_size:
            raise StateFileError("it is damaged: an array's shape does not match its bytes.")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once all of it is on the disk."""
    target = os.path.realpath(path)  # a link stays a link
    old = os.stat(target).st_mode if os.path.exists(target) else None
    if path.endswith(os.sep) or (old is not None and not stat.S_ISREG(old)):
        raise StateFileError("it is not a regular file. Give the name of a file.")
    folder = os.path.dirname(target)
    temporary = os.path.join(folder, f".icl-opt-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "x+b") as file:
            if old is not None:
                with suppress(OSError):  # some file systems have no permissions
                    os.chmod(temporary, stat.S_IMODE(old))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    # This makes the rename outlast a power cut. Windows and some mounts cannot sync a folder.
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
