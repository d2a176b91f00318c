"""How the engine's functions are compiled, and cached on disk.

A job runs on whatever Numba its image has. So whatever Numba does not promise to keep is used
only if it is there, and without it the engine is slower or quieter but gives the same results.
"""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

import numba

from braket_evqkan.errors import EVQKANError

# Numba watches only the file that defines a kernel, and would miss a change to what it calls.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


def step(function: Callable[..., Any], *, inline: bool = False) -> Any:
    """Compile a function that only kernels call."""
    dispatcher = _compiler(no_cpython_wrapper=True, forceinline=inline)(function)
    # Numba would compile it again for every constant that a caller passes: 2 s in a first fit.
    with suppress(AttributeError):
        for_types = dispatcher.get_call_template
        dispatcher.get_call_template = lambda given, *rest: for_types(
            tuple(map(numba.types.unliteral, given)), *rest
        )
    return dispatcher


# For a step that pays off only when it is merged into its callers.
inlined = partial(step, inline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on its first use."""
    if getattr(numba.config, "DISABLE_JIT", False):
        return _refuse_to_interpret
    function.__qualname__ += f"_{_SOURCES}"
    try:
        return _compiler()(function, cache=True)
    except RuntimeError:  # With no writable folder anywhere, compile in every process.
        return _compiler()(function)


def _compiler(**hints: bool) -> Callable[..., Any]:
    # Kernels never allocate, so they need no reference counts, and threads can run them at once.
    hints |= {"_nrt": False, "no_cfunc_wrapper": True}
    known = getattr(getattr(numba.core, "cpu", None), "CPUTargetOptions", None)
    hints = {name: value for name, value in hints.items() if hasattr(known, name)}
    return partial(numba.jit, nopython=True, nogil=True, error_model="numpy", **hints)


def _refuse_to_interpret(*arguments: object) -> NoReturn:
    raise EVQKANError(
        "NUMBA_DISABLE_JIT is set, and braket-evqkan's engine runs only when Numba compiles it. "
        "Unset that environment variable, or set it to 0."
    )


@cache
def _announce() -> None:
    logging.getLogger(__name__).info("Compiling the engine. This takes a few seconds, once.")


with suppress(ImportError, AttributeError):
    from numba.core.event import Listener, register

    class _Announcer(Listener):
        def on_start(self, event: Any) -> None:
            with suppress(KeyError, AttributeError):
                if event.data["dispatcher"].py_func.__qualname__.endswith(_SOURCES):
                    _announce()

        def on_end(self, event: Any) -> None:
            pass

    register("numba:compile", _Announcer())
