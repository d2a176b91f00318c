"""The archive that a job runs: this package's source, and the work beside it."""

import gzip
import io
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from braket_evqkan.errors import InputError

PACKAGE = Path(__file__).parent.parent


def pack(work: Mapping[str, bytes]) -> bytes:
    """Return a .tar.gz of the package and the files of `work`. It holds no time or user name."""
    files = {
        path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in _modules(PACKAGE)
    }
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for name, content in sorted({**files, **work}.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Write an archive's regular files into `folder`, and nowhere else."""
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        for member in archive:
            target = (folder / member.name).resolve()
            if not target.is_relative_to(folder.resolve()):
                raise InputError(f"The archive's file {member.name!r} lies outside its folder.")
            if member.isfile() and (content := archive.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content.read())


def _modules(package: Path) -> Iterator[Path]:
    """Only what Python can import, which leaves out caches, editors' copies and stray data."""
    for path in package.iterdir():
        if path.name.isidentifier() and (path / "__init__.py").is_file():
            yield from _modules(path)
        elif path.suffix == ".py" and path.stem.isidentifier():
            yield path
