"""Call a paid run finished only once its results have reached the user."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

_waiting: ContextVar[ExitStack | None] = ContextVar("runs_awaiting_delivery", default=None)


@contextmanager
def delivering() -> Iterator[None]:
    """Keep the paid runs of this block unfinished until the block has ended without an error.

    Write the output inside it. After a crash between the last result and the output, the same
    work is then answered from the ledger and not paid for again.
    """
    with ExitStack() as runs:
        token = _waiting.set(runs)
        try:
            yield
            sys.stdout.flush()
        finally:
            _waiting.reset(token)


def close_on_delivery(run: ExitStack) -> None:
    """Hand the closing of `run` to the `delivering` block around this call, if there is one."""
    if (runs := _waiting.get()) is not None:
        runs.push(run.pop_all())
