"""Files that survive a crash, and outputs that are checked before the work that fills them."""

import os
import secrets
import tempfile
from collections.abc import Iterable
from pathlib import Path

from braket_evqkan.errors import InputError

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Replace `path` with `content`, or leave it as it was."""
    check_output(path)
    data = content.encode() if isinstance(content, str) else content
    if Path(path).exists() and not Path(path).is_file():
        Path(path).write_bytes(data)  # Renaming onto /dev/null or a pipe would destroy it.
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse an output path that cannot be written or is also an input. Call it before the work."""
    output = Path(path)
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file to write.")
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no folder {output.parent}. Create it.")
    if output.exists() and not os.access(output, os.W_OK):
        raise InputError(f"Cannot write {output}: permission denied. Choose another path.")
    if output.is_file() or not output.exists():
        folder = output.resolve().parent  # A file is replaced by a new one made beside it.
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(
                f"Cannot write {output}: no file can be made in the folder {folder} "
                f"({str(error.strerror).lower()}). Choose another path."
            ) from error
    for source in inputs:
        if source and output.exists() and Path(source).exists() and output.samefile(source):
            raise InputError(f"{output} is also an input and would be lost. Choose another path.")
