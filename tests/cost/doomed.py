"""A command that is killed at a chosen line. The fork server loads this, and so stays warm."""

import gc
import os
import signal
import sys
from functools import cache
from pathlib import Path

import boto3
import botocore
import numpy as np

import braket_evqkan.cost.paid_run
import braket_evqkan.tables.reading
from braket_evqkan import EVQKANRegressor
from braket_evqkan.cli.main import main

PACKAGE = Path(braket_evqkan.__file__).parent
# The lines between which something is sent, received or written.
WATCHED = {
    str(PACKAGE / name)
    for name in ("cli/predict.py", "cost/paid_run.py", "cost/repeats.py", "devices/aws.py")
}
WATCHED_FUNCTIONS = {"append", "write_atomically", "create", "send", "collect", "recover"}


def warm_up():
    """Load the compiled kernels and AWS's service definitions once, for every fork."""
    botocore.session.create_loader = cache(botocore.loaders.create_loader)
    for service in ("braket", "s3", "sts"):
        boto3.Session().client(service)
    rows = np.linspace(0, 1, 20).reshape(10, 2)
    EVQKANRegressor(n_layers=2, max_iter=1).fit(rows, rows[:, 0]).run(rows, shots=100)
    gc.freeze()


def run_until(line, arguments, environment, lines_run):
    """Run the command, and die by SIGKILL on reaching watched line number `line`."""
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.

    def count(frame, event, argument):
        lines_run.value += 1
        if lines_run.value == line:
            os.kill(os.getpid(), signal.SIGKILL)
        return count

    def watch(frame, event, argument):
        code = frame.f_code
        named = code.co_name in WATCHED_FUNCTIONS and code.co_filename.startswith(str(PACKAGE))
        return count if named or code.co_filename in WATCHED else None

    sys.settrace(watch)
    sys.exit(main(arguments))


if "pytest" not in sys.modules:
    warm_up()
