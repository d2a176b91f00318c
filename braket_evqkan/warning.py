"""How a warning that changes a result reaches the user.

What leaves the result as it is, such as a task that is sent again, goes to the log instead.
"""

import inspect
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from braket_evqkan.errors import EVQKANWarning, ResultWarning
from braket_evqkan.progress import is_quiet

log = logging.getLogger(__name__)

_Value = TypeVar("_Value")
_held: ContextVar[list[EVQKANWarning] | None] = ContextVar("held_errors", default=None)


def warn(notes: Iterable[str], category: type[EVQKANWarning] = ResultWarning) -> None:
    """Issue each of the `notes` as a warning, from the line that called into the package."""
    if is_quiet():
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    for note in notes:
        try:
            warnings.warn(note, category, stacklevel=level)
        except category as error:
            if (held := _held.get()) is None:
                raise
            held.append(error)


@contextmanager
def keeping_result() -> Iterator[Callable[[_Value], _Value]]:
    """For work that pays: a warning that the user has made an error waits until it has ended.

    Pass the work's result through the function that this yields. The ledger is settled when the
    error is raised, and the error carries that `result`.
    """
    results: list[object] = [None]

    def keep(result: _Value) -> _Value:
        results[0] = result
        return result

    if _held.get() is not None:  # The outermost work has the whole result.
        yield keep
        return
    held: list[EVQKANWarning] = []
    token = _held.set(held)
    try:
        yield keep
    finally:
        _held.reset(token)
    if held:
        *earlier, error = held  # A verdict on the whole run comes last.
        error.result = results[0]
        for other in earlier:
            error.add_note(str(other))
        error.add_note("The work has ended, and this error holds what it gave as `result`.")
        raise error


@contextmanager
def warnings_logged() -> Iterator[None]:
    """For a command or a job: log each warning once as plain text, and raise none of ours."""
    once = cache(log.warning)
    with warnings.catch_warnings(action="always", category=EVQKANWarning):
        warnings.showwarning = lambda message, *where, **named: once(str(message))
        yield


class Notes(list[str]):
    """What some work had to say, kept for its result and, unless `silent`, passed on at once."""

    def __init__(self, silent: bool = False) -> None:
        self._silent = silent

    def say(self, notes: Iterable[str]) -> None:
        for note in notes:
            self.append(note)
            if not self._silent:
                log.info(note)

    def warn(self, notes: Sequence[str], category: type[EVQKANWarning] = ResultWarning) -> None:
        self.extend(notes)
        warn(() if self._silent else notes, category)
