"""How the engine's functions are compiled, and cached on disk."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from numba import njit, types

# Kernels never allocate, so they need no reference counts, and threads can run them at once.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Numba watches only the file that defines a kernel, and would miss a change to what it calls.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


def step(function: Callable[..., Any], *, inline: bool = False) -> Any:
    """Compile a function that only kernels call."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": inline}
    dispatcher: Any = njit(**_OPTIONS, **options)(function)
    # Numba would compile it again for every constant that a caller passes.
    for_types = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: for_types(
        tuple(map(types.unliteral, given)), named
    )
    return dispatcher


# For a step that pays off only when it is merged into its callers.
inlined = partial(step, inline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on its first use."""
    function.__qualname__ += f"_{_SOURCES}"
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # With no writable folder anywhere, compile in every process.
        dispatcher.enable_caching()
    with suppress(AttributeError):  # A Numba that is built otherwise only starts more slowly.
        _tune_start(dispatcher)
    return dispatcher


def _tune_start(dispatcher: Any) -> None:
    """Say when compiling begins, and load from the cache without first readying the compiler."""
    compile_afresh = dispatcher._compiler.compile

    def compile_with_notice(*arguments: Any) -> Any:
        _announce()
        dispatcher.targetctx.refresh()
        return compile_afresh(*arguments)

    dispatcher._compiler.compile = compile_with_notice
    dispatcher._cache.load_overload = dispatcher._cache._load_overload


@cache
def _announce() -> None:
    logging.getLogger(__name__).info("Compiling the engine. This takes a few seconds, once.")
