"""A device's execution windows: the hours of the week in which it runs tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Any, Self

import numpy as np

from braket_evqkan.arrays import Array

_DAY = 24 * 60
_WEEK = 7 * _DAY
_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DAYS = {name: [number] for number, name in enumerate(_NAMES)}
_DAYS |= {"Everyday": [*range(7)], "Weekdays": [*range(5)], "Weekend": [5, 6]}


@dataclass(frozen=True, eq=False)
class Windows:
    """Whether the device is open in each minute of the week, from Monday 00:00 UTC."""

    is_open: Array

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Self:
        """Read a capability document. A device that lists no window is taken to be always open."""
        is_open = np.zeros(_WEEK, bool)
        for window in document.get("service", {}).get("executionWindows") or ():
            start, end = (time.fromisoformat(window[f"window{x}Hour"]) for x in ("Start", "End"))
            first, last = (
                60 * start.hour + start.minute,
                60 * end.hour + end.minute + bool(end.second),
            )
            minutes = np.arange(first, last if last > first else last + _DAY)
            for day in _DAYS.get(window["executionDay"], ()):
                is_open[(day * _DAY + minutes) % _WEEK] = True
        return cls(is_open | ~is_open.any())

    def longest_time_for(self, minutes: int) -> int:
        """The minutes that pass, from the worst start, until it has been open for `minutes`."""
        opens = np.flatnonzero(self.is_open)
        weeks, later = np.divmod(np.arange(len(opens)) + minutes, len(opens))
        return int((weeks * _WEEK + opens[later] - opens).max())

    def closure_note(self, now: datetime | None = None, within: int = 0) -> str:
        """Say when it next opens, if it is closed `now` or closes `within` so many minutes."""
        now = now or datetime.now(UTC)
        ahead = np.roll(self.is_open, -(now.weekday() * _DAY + now.hour * 60 + now.minute))
        if ahead[: within + 1].all():
            return ""
        closes = int(ahead.argmin())
        opens = closes + int(np.roll(ahead, -closes).argmax())
        closing, opening = (
            f"{now + timedelta(minutes=m):%A at %H:%M} UTC" for m in (closes, opens)
        )
        return f"{f'closes on {closing}' if closes else 'is closed'}, and next opens on {opening}."
