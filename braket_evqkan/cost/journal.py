"""What the ledger rests on: append-only files that survive a crash, and locks that do not."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from braket_evqkan.errors import EVQKANError


class BusyError(EVQKANError):
    """Another process holds the lock."""


class Journal:
    """A file of JSON lines. A line that a crash cut short is passed over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read = 0

    def append(self, line: dict[str, Any]) -> None:
        """Return once the line is on disk."""
        text = json.dumps(line, separators=(",", ":"), default=str).encode() + b"\n"
        with self.path.open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            file.write(text if file.read() in (b"", b"\n") else b"\n" + text)
            file.flush()
            os.fsync(file.fileno())
        if not size:
            sync_folder(self.path.parent)

    def news(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the position and content of each line that has not been read yet."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._read)
            for text in file:
                try:
                    line = json.loads(text)
                except ValueError:
                    if not text.endswith(b"\n"):
                        return  # Its writer may still be at work.
                else:
                    yield self._read, line
                self._read += len(text)

    def line_at(self, position: int) -> dict[str, Any]:
        with self.path.open("rb") as file:
            file.seek(position)
            return json.loads(file.readline())


def sync_folder(folder: Path) -> None:
    """Make the names in `folder` survive a power cut. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(path: Path, seconds: float, busy: str) -> Iterator[None]:
    """Hold `path` against other processes and threads, or raise `busy` after `seconds`.

    SQLite's is the one lock in the standard library that works on every system and that is
    released when its process is killed.
    """
    with closing(_connect(path, seconds, busy)):
        yield


def _connect(path: Path, seconds: float, busy: str) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(path, timeout=seconds)
    except sqlite3.Error as error:
        raise EVQKANError(f"Cannot open {path} ({error}). Make its folder writable.") from error
    try:
        connection.executescript("PRAGMA journal_mode=OFF; BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        connection.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise BusyError(busy) from error
        raise EVQKANError(
            f"Cannot lock {path} ({error}). Set EVQKAN_HOME to a writable folder on a local disk."
        ) from error
    return connection
