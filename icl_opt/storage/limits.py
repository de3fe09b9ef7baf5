"""The limits on state files, with their reasons. `save` and `load` apply the same ones."""

from __future__ import annotations

from icl_opt.errors import StateFileError

# A learner holds up to three sets, and each may have two dense arrays of the largest size that a
# step forms, 4 GiB. Nothing is compressed, so this bounds the unpacked size too.
MAX_FILE_BYTES = 32 * 2**30

# A step takes some 130 bytes of the header, so this is room for millions. Parsed, JSON takes
# about ten times its size.
MAX_HEADER_BYTES = 2**30

# A few bytes can name a huge shape, for which CVXPY or SciPy would then allocate. Real states
# imply about as much memory as their own data take, so both numbers leave wide room.
IMPLIED_BYTES = 128 * 2**20
IMPLIED_PER_BYTE = 16

# Names and attributes are read recursively. A list that holds itself stops here too.
MAX_NESTING = 32

# NumPy's broadcasting allows no more axes, and its indices no longer an axis.
MAX_AXES = 32
MAX_LENGTH = 2**63 - 1


def check_size(total: int, header: int = 0) -> None:
    for what, size, most in (
        ("the state", total, MAX_FILE_BYTES),
        ("the state's header", header, MAX_HEADER_BYTES),
    ):
        if size > most:
            raise StateFileError(
                f"{what} takes {size / 2**30:.3g} GiB, past the limit of {most / 2**30:.3g} GiB. "
                "Keep less of each task, with memory= or form='exact'."
            )


class Allowance:
    """The memory that reading may take beyond the `held` bytes of the file's own data."""

    def __init__(self, held: int) -> None:
        self._total = self._left = IMPLIED_BYTES + IMPLIED_PER_BYTE * held

    def require(self, size: int, what: str) -> None:
        """Refuse `size` bytes that are needed for a moment, if they are not left."""
        if size > self._left:
            raise StateFileError(
                f"{what} would take more memory than the limit of {self._total / 2**20:.0f} MiB "
                "for a file of this size."
            )

    def spend(self, size: int, what: str) -> None:
        """Take `size` bytes for good."""
        self.require(size, what)
        self._left -= size
