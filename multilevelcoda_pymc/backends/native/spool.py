"""Draws that are too many for memory, in a temporary file that has no name."""

import tempfile
import threading
import weakref

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import FileError

MOST_IN_MEMORY = 25_000_000  # values, or 200 MB


class Spool:
    """Rows of one shape, which any thread may add. The system frees them with their last view."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._count = 0
        self._lock = threading.Lock()
        self._failure: OSError | None = None
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, rows: Array) -> int:
        """The position of the first. A failure is raised on reading, since C code calls this."""
        with self._lock:
            try:
                self._file.seek(0, 2)
                rows.tofile(self._file)
            except OSError as error:
                self._failure = error
            self._count += len(rows)
            return self._count - len(rows)

    def rows(self) -> Array:
        """Mapped into memory, so that they are read only when they are used."""
        if self._failure:
            raise FileError(
                f"The draws of the group effects do not fit in {tempfile.gettempdir()} "
                f"({self._failure}). Free some space, set TMPDIR, or ask for fewer draws."
            )
        return np.asarray(np.memmap(self._file, float, "r", shape=(self._count, *self._shape)))
