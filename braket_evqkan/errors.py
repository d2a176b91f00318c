"""Errors and warnings that a user can act on, how they name options, and common checks."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from numbers import Integral

# Takes a keyword and its value, which is `...` where the message gives none.
Spelling = Callable[[str, object], str]


class EVQKANError(Exception):
    """Its message names the cause and the fix; the command line prints it without a traceback.

    If it stopped a paid run, the message ends with `standing`: what was spent, and how to go on.
    """

    standing = ""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.standing}" if self.standing else super().__str__()


class InputError(EVQKANError, ValueError):
    """An argument, a table or a file cannot be used as it is."""


class MissingExtra(EVQKANError, ImportError):
    """A feature needs a library that only one of the package's extras installs."""


class EVQKANWarning(UserWarning):
    """Something has changed a result, or makes it doubtful.

    If a filter makes it an error, a run or a tuning that has begun still goes on to its end. The
    error is raised then, and its `result` is what the call would have returned.
    """

    result: object = None


class DataWarning(EVQKANWarning):
    """A cell or a row was filled in, left out or read as something else, or looks mistyped."""


class Caution(str):
    """A note on a training table that is also a `DataWarning`: a value was doubted or replaced."""


class ResultWarning(EVQKANWarning):
    """A result is incomplete or unreliable, as when a device fails or a tuning is rejected."""


def missing_extra(feature: str, extra: str, error: ImportError) -> MissingExtra:
    """The error to raise from `error`, which came of importing a library of `extra`."""
    fix = f'In the checkout, run: pip install ".[{extra}]"'
    return MissingExtra(f"{feature} needs the {extra} extra ({error}). {fix}", name=error.name)


def _as_in_python(name: str, value: object) -> str:
    shown = value if isinstance(value, Decimal) else repr(value)
    return name if value is ... else f"{name}={shown}"


_spelling: ContextVar[Spelling] = ContextVar("option_spelling", default=_as_in_python)


def option(name: str, value: object = ...) -> str:
    """Name a keyword in a message, as the interface that the user called spells it.

    >>> option("max_cost"), option("resume", False)
    ('max_cost', 'resume=False')
    """
    return _spelling.get()(name, value)


@contextmanager
def options_spelled(spelling: Spelling) -> Iterator[None]:
    """Have `option` use another interface's spelling in this block."""
    token = _spelling.set(spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


def require_count(name: str, value: object, low: int, high: int) -> int:
    """Return `value` if it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def require_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value
