"""The checkpoint file: all that training needs to go on as if it had never stopped."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from braket_evqkan import __version__
from braket_evqkan.errors import InputError
from braket_evqkan.files import PathLike, read_document, write_document
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.training.device.optimizers import Entry, State

KIND, VERSION = "checkpoint", 1
MAX_BYTES = 512 * 2**20


class Checkpoint(NamedTuple):
    """`work` hashes the start, the rows and the options. `history` may run ahead of `state`.

    `generator` is the state of a free device's shots; `run_id` and `rounds_done` say where a paid
    run stands in its ledger.
    """

    work: str
    state: State
    history: list[Entry]
    calibrations: list[Counts]
    generator: dict[str, Any] | None = None
    run_id: str | None = None
    rounds_done: int = 0

    def write(self, path: PathLike) -> None:
        body = {
            "written_by": __version__,
            "work": self.work,
            "run_id": self.run_id,
            "rounds_done": self.rounds_done,
            "generator": self.generator,
            "calibrations": [
                {"qubits": list(counts.measured_qubits), "counts": counts.to_dicts()}
                for counts in self.calibrations
            ],
            "params": self.state.params.tolist(),
            "moments": self.state.moments.tolist(),
            "history": self.history[: self.state.step],
        }
        write_document(path, KIND, VERSION, body)


def read_checkpoint(path: PathLike, work: str, n_params: int) -> Checkpoint | None:
    """Return the checkpoint of `work`, or None if there is no file yet."""
    if not Path(path).exists():
        return None
    document = read_document(path, KIND, VERSION, max_bytes=MAX_BYTES)
    if document.get("work") != work:
        raise InputError(
            f"{path} is the checkpoint of another model, other rows or other options. Repeat its "
            "command exactly to resume it, or name a new checkpoint file."
        )
    try:
        return _parse(document, n_params)
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"The checkpoint {path} is damaged ({error}). Delete it and run the same command: "
            "what an unfinished paid run has measured is in the ledger, and is not paid for again."
        ) from error


def _parse(document: dict[str, Any], n_params: int) -> Checkpoint:
    numbers = np.array([document["params"], *document["moments"]], dtype=float)
    if numbers.shape != (3, n_params) or not np.isfinite(numbers).all() or numbers[2].min() < 0:
        raise ValueError("its parameters do not fit the model")
    history = [
        {**entry, "loss": None if entry["loss"] is None else float(entry["loss"])}
        for entry in document["history"]
    ]
    if (generator := document["generator"]) is not None:
        np.random.PCG64().state = generator  # Raises unless it is one.
    return Checkpoint(
        document["work"],
        State(len(history), numbers[0], numbers[1:]),
        history,
        [Counts.from_dicts(each["qubits"], each["counts"]) for each in document["calibrations"]],
        generator,
        document["run_id"] and str(document["run_id"]),
        int(document["rounds_done"]),
    )
