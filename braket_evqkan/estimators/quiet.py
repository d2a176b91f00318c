"""Work whose notes would only repeat, or be mistaken for, those about the user's own model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quietly() -> Iterator[None]:
    log = logging.getLogger("braket_evqkan")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
