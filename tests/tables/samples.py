"""A small table with known structure, and the command line run in this process."""

import io
import logging
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import pandas as pd

from braket_evqkan.cli.main import main


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


def evqkan(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    logging.getLogger("braket_evqkan").handlers.clear()
    out.seek(0)
    return Finished(status, out.read(), err.getvalue())


def plants(n_rows=120, seed=0):
    """Height rises 2 a degree, and by 10 in clay; `noise` does nothing."""
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": np.arange(1, n_rows + 1),
            "heat": generator.uniform(10, 30, n_rows).round(1),
            "soil": generator.choice(["clay", "sand"], n_rows),
            "noise": generator.uniform(0, 1, n_rows).round(2),
        }
    )
    return table.assign(height=(2 * table["heat"] + 10 * (table["soil"] == "clay") - 50).round(1))


def saved(table, path, **options):
    table.to_csv(path, index=False, **options)
    return path
