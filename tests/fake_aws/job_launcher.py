"""Stands in for the launcher in Braket's job image. Run it as a file, with `python -I -S`."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    libraries, code, failure = sys.argv[1:]
    sys.path.append(libraries)
    assert importlib.util.find_spec("braket_evqkan") is None, "The image must not have the package"
    sys.path.append(code)
    module, function = os.environ["AMZN_BRAKET_SCRIPT_ENTRY_POINT"].split(":")
    entry = importlib.import_module(module)
    print(f"Launching {entry.__file__} on Python {sys.version.split()[0]}", flush=True)
    os.chdir(code)
    try:
        getattr(entry, function)()
    except Exception as error:
        Path(failure).write_text(f"{type(error).__name__}: {error}")
        raise
