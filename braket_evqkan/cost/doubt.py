"""The one rule for a request that creates something billable, be it a task or a job."""

from collections.abc import Callable

from braket_evqkan.devices.executor import RejectedError, RequestError


def create_once(
    create: Callable[[], str],
    was_unconfirmed: bool,
    release: Callable[[str], None],
    search: Callable[[], None],
) -> str:
    """Return the ARN that `create` gives. Enter the request in the ledger as unconfirmed first.

    If it fails, `release` frees its money and is told why, but only if no try can have arrived.
    Otherwise it stays unconfirmed. A rejection may then mean that it exists, so `search` looks.
    """
    try:
        return create()
    except RequestError as error:
        if not (error.unconfirmed or was_unconfirmed):
            release(str(error))
        elif isinstance(error, RejectedError):
            search()
        raise
