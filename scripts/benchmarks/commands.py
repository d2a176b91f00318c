"""Wall time of whole commands, from the start of Python to its exit."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from pages import table

from benchmarks.timing import duration, race, smooth_table

LIBRARIES = "import numba, pandas, scipy.interpolate, scipy.optimize, sklearn.base, chardet"
SIZES = (1000, 100_000)
COMMANDS = (
    "fit {} --target y -o other.json",
    "predict model.json {}",
    "predict model.json {} --shots 1000",
    "predict model.json {} --shots 1000 --device emulator:rigetti",
    "cost model.json {}",
    "plot model.json {} -o figure.png",
    "circuit model.json {}",
    "tune model.json {} --shots 1000 -o other.json",
    "job submit model.json {} --device rigetti --dry-run",
)


def python(folder: str, *arguments: str, **variables: str) -> None:
    environment = os.environ | {"EVQKAN_HOME": folder, "PYTHONDONTWRITEBYTECODE": ""} | variables
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr}")


def report() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:

        def evqkan(command: str, **variables: str) -> None:
            python(folder, "-m", "braket_evqkan", *command.split(), **variables)

        def once(command: str, **variables: str) -> float:
            began = time.perf_counter()
            evqkan(command, **variables)
            return time.perf_counter() - began

        for n_rows in SIZES:
            x, y = smooth_table(n_rows, 8)
            frame = pd.DataFrame(x).add_prefix("x").assign(y=y).round(5)
            frame.to_csv(Path(folder, f"{n_rows}.csv"), index=False)
        evqkan("fit 1000.csv --target y -o model.json")
        helped, imported, predicted, demo = race(
            partial(evqkan, "--help"),
            partial(python, folder, "-c", LIBRARIES),
            partial(evqkan, "predict model.json 1000.csv"),
            partial(evqkan, "demo"),
            seconds=6,
        )
        cold = once("demo", NUMBA_CACHE_DIR=str(Path(folder, "cache")))
        figures = {
            "`evqkan --help`": helped,
            "importing the libraries that `predict` needs": imported,
            "`evqkan predict` of 1,000 rows, over that import": predicted - imported,
            "`evqkan demo`": demo,
            "compiling, on the first `evqkan demo`": cold - demo,
        }
        yield table(["", "time"], ([name, duration(each)] for name, each in figures.items()))
        lines = [
            [
                f"`{command.format('DATA')}`",
                *(duration(once(command.format(f"{n}.csv"))) for n in SIZES),
            ]
            for command in COMMANDS
        ]
        yield table(["`evqkan`, 8 features", *(f"{n:,} rows" for n in SIZES)], lines)
