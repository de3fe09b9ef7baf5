"""Taking state files apart and forging them, by the description in docs/file-format.md alone."""

import hashlib
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest

import icl_opt as icl


def unpack(path):
    """The header and the other arrays."""
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header").tobytes()), arrays


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def sealed(data):
    """The bytes of a file, with the checksum that fits them."""
    return data[:-64] + hashlib.sha256(data[:-64]).hexdigest().encode()


def packed(header, arrays, compression=zipfile.ZIP_STORED):
    """A file with a right checksum. The header and any array may be given as raw bytes."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        archive.comment = b"icl-opt sha256 " + b"0" * 64
        for name, array in {"header": np.frombuffer(text, np.uint8), **arrays}.items():
            data = array if isinstance(array, bytes) else npy(array)
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), data, compression)
    return sealed(stream.getvalue())


def put(path, data):
    path.unlink(missing_ok=True)  # ext4 waits for the disk when a file is overwritten
    path.write_bytes(data)


def refusal(path):
    """The message with which a file is refused, and the most memory that this took."""
    tracemalloc.start()
    try:
        with pytest.raises(icl.StateFileError) as caught:
            icl.load(path)
        return str(caught.value), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
