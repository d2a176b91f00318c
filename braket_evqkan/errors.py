"""Errors that a user can act on, and the two argument checks that raise most of them."""

from collections.abc import Collection
from numbers import Integral


class EVQKANError(Exception):
    """Its message names the cause and the fix; the command line prints it without a traceback."""


class InputError(EVQKANError, ValueError):
    """An argument, a table or a file cannot be used as it is."""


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
