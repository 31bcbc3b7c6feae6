"""Writing files so that a failure loses nothing."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

from multilevelcoda_pymc.errors import FileError


def check_outputs(source: Path, outputs: Sequence[Path]) -> None:
    """Refuse, before any work is done, outputs that would overwrite the input or cannot be made."""
    if not source.is_file():
        raise FileError(f"There is no file {source}. Check the path.")
    for first, second in combinations([source, *outputs], 2):
        if first.resolve() == second.resolve() or (
            first.exists() and second.exists() and first.samefile(second)
        ):
            raise FileError(
                f"{first} is given twice. The input and outputs must be different files."
            )
    for path in outputs:
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise FileError(f"Cannot write {path}. Name a file in a folder that exists.")


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write all of it, or leave any earlier file as it was."""
    with replacing(path) as temporary:
        temporary.write_bytes(content)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is completely written."""
    target = Path(path).expanduser().resolve()
    # Beside the target, it gets the permissions of an ordinary file there.
    temporary = target.with_name(f".writing-{secrets.token_hex(8)}{target.suffix}")
    try:
        temporary.touch(exist_ok=False)
        try:
            if target.is_file():  # A private file stays private.
                temporary.chmod(target.stat().st_mode | stat.S_IWUSR)
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
            if target.is_file():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(
            f"Cannot write {target}: {error.strerror or error}. Check that the folder exists, "
            "is writable and has space."
        ) from None
