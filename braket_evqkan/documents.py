"""Stored files: JSON under a header that names its kind and format version, checked by pydantic."""

import json
from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    GetPydanticSchema,
    PlainSerializer,
    ValidationError,
)

from braket_evqkan.arrays import Array
from braket_evqkan.errors import InputError
from braket_evqkan.files import PathLike, write_atomically


def _stored_as(lists: object) -> GetPydanticSchema:
    array = Annotated[lists, AfterValidator(np.array), PlainSerializer(np.ndarray.tolist)]  # type: ignore[valid-type]
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(array))


# Arrays of finite numbers with one, two and three axes, which are nested lists in a file.
Vector = Annotated[Array, _stored_as(list[FiniteFloat])]
Matrix = Annotated[Array, _stored_as(list[list[FiniteFloat]])]
Matrices = Annotated[Array, _stored_as(list[list[list[FiniteFloat]]])]
# Whole numbers from 0, such as the positions of rows.
Counting = Annotated[Array, _stored_as(list[Annotated[int, Field(ge=0, lt=2**63)]])]


class Stored(BaseModel):
    """A frozen value that is part of a stored file. A validator refuses by raising ValueError."""

    # Building every validator on import would slow down commands that read few of them.
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, defer_build=True, populate_by_name=True
    )

    @classmethod
    def parse(cls, content: object, source: object, fix: str = "Restore it from a copy.") -> Self:
        """Check decoded JSON. If it does not fit, name `source`, the entry at fault and `fix`."""
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            fault = error.errors(include_input=False)[0]
            entry = ".".join(map(str, fault["loc"]))
            cause = fault["msg"].removeprefix("Value error, ")
            raise InputError(
                f"{source} is damaged ({f'{entry}: ' if entry else ''}{cause}). {fix}"
            ) from error


class Document(Stored):
    """A whole file. It is written as format `VERSION`, and read in any version up to that."""

    KIND: ClassVar[str]
    VERSION: ClassVar[int] = 1
    MAX_BYTES: ClassVar[int] = 2**24
    FIX: ClassVar[str] = "Restore it from a copy."

    def text(self) -> str:
        """The file's content."""
        header = {"format": f"braket-evqkan {self.KIND}", "version": self.VERSION}
        body = self.model_dump(mode="json", by_alias=True)
        return json.dumps(header | body, allow_nan=False) + "\n"

    def write(self, path: PathLike) -> None:
        """Replace the file at `path`, or leave it as it was."""
        write_atomically(path, self.text())

    @classmethod
    def is_at(cls, path: PathLike) -> bool:
        """Whether the file at `path` begins by naming this kind."""
        with Path(path).open("rb") as file:
            return f'"braket-evqkan {cls.KIND}"'.encode() in file.read(200)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Open the file at `path`. Validators in `before` mode see its `version`, to migrate it."""
        if (size := Path(path).stat().st_size) > cls.MAX_BYTES:
            raise InputError(
                f"{path} has {size:,} bytes, and a {cls.KIND} file has at most {cls.MAX_BYTES:,}. "
                "Check that it is the right file."
            )
        stored = Path(path).read_bytes()
        other_kind = InputError(f"{path} is not a braket-evqkan {cls.KIND} file. Check the path.")
        try:
            content = json.loads(stored)
        except (ValueError, RecursionError) as error:
            if stored.strip(b"\0")[:1] not in (b"", b"{"):
                raise other_kind from None
            raise InputError(
                f"{path} is not a whole {cls.KIND} file: it is cut short or is not JSON ({error}). "
                "Check the path, or restore the file from a copy."
            ) from error
        found = content.get("version") if isinstance(content, dict) else None
        if not isinstance(found, int) or not str(content.get("format")).startswith(
            "braket-evqkan "
        ):
            raise other_kind
        if content["format"] != f"braket-evqkan {cls.KIND}":
            raise InputError(
                f"{path} is not a braket-evqkan {cls.KIND} file, but a {content['format']} file. "
                "Check the path, or open it in Python."
            )
        if found > cls.VERSION:
            raise InputError(
                f"{path} has {cls.KIND} format {found}, which is newer than this release reads "
                f"({cls.VERSION}). Upgrade braket-evqkan."
            )
        return cls.parse(content, path, cls.FIX)
