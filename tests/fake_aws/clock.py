"""Time for tests of waiting: a sleep returns at once, and moves the clock on."""

import time
from datetime import UTC, datetime, timedelta


class Clock:
    """Stands in for the module `time`. The service reads the same clock."""

    def __init__(self):
        self.skipped = 0.0

    def sleep(self, seconds):
        self.skipped += seconds
        time.sleep(0)

    def monotonic(self):
        return time.monotonic() + self.skipped

    def now(self):
        return datetime.now(UTC) + timedelta(seconds=self.skipped)
