"""Files that several processes share: a journal that is only appended to, and a lock."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic_core import from_json

from braket_evqkan.documents import Stored
from braket_evqkan.errors import EVQKANError, InputError

REPAIR = "Correct it, or move the run's folder out of the ledger, which takes it off the totals."

Line = TypeVar("Line", bound=Stored)


class BusyError(EVQKANError):
    """Another process holds the lock."""


class JournalLine(NamedTuple):
    """`source` names the file and the line, and `position` is the byte at which it starts."""

    text: bytes
    source: str
    position: int

    def decode(self) -> Any:
        """Return the line's JSON. One that a crash cut short reads as an empty object."""
        try:
            return from_json(self.text.rstrip(b"\0\r\n"))
        except ValueError as error:
            if str(error).startswith("EOF"):
                return {}
            raise InputError(f"{self.source} is damaged (it is not JSON). {REPAIR}") from error

    def apply(self, before: Line, content: Any) -> Line:
        """Return `before` with the fields that `content`, the decoded line, gives."""
        line = before.parse(content, self.source, REPAIR)
        return before.model_copy(update={name: vars(line)[name] for name in line.model_fields_set})


class Journal:
    """A file of JSON lines that is only ever appended to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read, self._number = 0, 1

    def append(self, line: dict[str, Any]) -> None:
        """Return once the line is on disk."""
        text = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        with self.path.open("a+b") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            file.write(text if file.read() in (b"", b"\n") else b"\n" + text)
            file.flush()
            os.fsync(file.fileno())
        if not size:
            sync_folder(self.path.parent)

    def record(self, *changes: Stored, **labels: str) -> None:
        """Append one line with the time, and the fields of `changes` that were given."""
        line = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **labels}
        for change in changes:
            line |= change.model_dump(mode="json", include=change.model_fields_set)
        self.append(line)

    def news(self) -> Iterator[JournalLine]:
        """Yield each line that has not been read yet."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._read)
            for text in file:
                yield JournalLine(text, f"{self.path}, line {self._number},", self._read)
                # A last line with no end comes again, as its writer may still be at work.
                if not text.endswith(b"\n"):
                    return
                self._read, self._number = self._read + len(text), self._number + 1

    def text_at(self, position: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(position)
            return file.readline()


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


def is_locked(path: Path) -> bool:
    try:
        with locked(path, 0, ""):
            return False
    except BusyError:
        return True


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
