"""What work shows: progress bars inside `show_progress`, and no notes or warnings if `quietly`."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Often enough to show that work goes on, and seldom enough for a log that is kept.
LINE_SECONDS = 20

_shown = ContextVar("progress_shown", default=False)
_quiet = ContextVar("quiet", default=False)


@contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Draw bars for work in this block that lasts more than a second, or into a pipe write a line
    now and then.

    Args:
        shown: False hides the bars again inside a block that shows them.
    """
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances the bar by a number of steps."""
    if not _shown.get():
        yield lambda steps: None
    elif sys.stderr.isatty():
        from tqdm import tqdm  # Braket's job image need not have it.

        with tqdm(desc=label, total=total, delay=1, leave=False) as bar:
            yield bar.update
    else:
        steps, ended = list[int](), threading.Event()

        def report() -> None:
            while not ended.wait(LINE_SECONDS):
                print(f"{label}: {sum(steps):,} of {total:,}", file=sys.stderr, flush=True)

        threading.Thread(target=report, daemon=True).start()
        try:
            yield steps.append
        finally:
            ended.set()


@contextmanager
def quietly() -> Iterator[None]:
    """For work whose notes would repeat, or be mistaken for, those about the user's own model."""
    log = logging.getLogger("braket_evqkan")
    level, token = log.level, _quiet.set(True)
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
        _quiet.reset(token)


def is_quiet() -> bool:
    return _quiet.get()
