"""Writing files so that a failure loses nothing."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from multilevelcoda_pymc.errors import FileError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is completely written."""
    target = Path(path).expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as folder:
            temporary = Path(folder) / target.name
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            if target.is_file():
                shutil.copymode(target, temporary)  # A private file stays private.
            temporary.replace(target)
    except OSError as error:
        raise FileError(
            f"Cannot write {target}: {error.strerror or error}. Check that the folder exists, "
            "is writable and has space."
        ) from None
