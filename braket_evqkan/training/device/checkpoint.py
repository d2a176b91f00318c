"""The checkpoint file: all that training needs to go on as if it had never stopped."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from braket_evqkan import __version__
from braket_evqkan.arrays import Array
from braket_evqkan.devices.sampler import Sampler
from braket_evqkan.documents import Document, Matrix, Stored, Vector
from braket_evqkan.errors import InputError
from braket_evqkan.files import PathLike
from braket_evqkan.measurement.counts import StoredCounts
from braket_evqkan.model.model import HistoryEntry
from braket_evqkan.runs.measurer import Measurer
from braket_evqkan.runs.survey import SurveyedSite
from braket_evqkan.training.device.experiment import TrainingExperiment
from braket_evqkan.training.device.measured_fit import Learned
from braket_evqkan.training.device.optimizers import State
from braket_evqkan.warning import warn


class _Calibration(StoredCounts):
    measured_qubits: tuple[NonNegativeInt, ...] = Field(alias="qubits")


class _Words(Stored):
    state: Annotated[int, Field(ge=0, lt=2**128)]
    inc: Annotated[int, Field(ge=0, lt=2**128)]


class _GeneratorState(Stored):
    bit_generator: Literal["PCG64"]
    state: _Words
    has_uint32: Literal[0, 1]
    uinteger: Annotated[int, Field(ge=0, lt=2**32)]


class Checkpoint(Document):
    """Training after a whole step. `work` is its plan's identity.

    `generator` is the state of a free device's shots; `run_id`, `rounds_done` and `stage` say
    where a paid run stands in its ledger. `sites` are those of the survey, and `calibrations` the
    readout counts of a device that has none. The first `inherited_steps` come from a paid run of an
    older format.
    """

    KIND, VERSION, MAX_BYTES = "checkpoint", 3, 512 * 2**20
    FIX = (
        "Delete it and run the same command: what an unfinished paid run has measured is in the "
        "ledger, and is not paid for again."
    )

    version: int = VERSION
    written_by: str = __version__
    work: str
    run_id: str | None
    rounds_done: NonNegativeInt = 0
    stage: NonNegativeInt = 0
    inherited_steps: NonNegativeInt = 0
    generator: _GeneratorState | None = None
    sites: tuple[SurveyedSite, ...] = ()
    calibrations: tuple[_Calibration, ...] = ()
    params: Vector
    moments: Matrix
    learned: Learned | None = None
    history: tuple[HistoryEntry, ...]

    @classmethod
    def at_start(cls, params: Array, work: str, run_id: str | None) -> Self:
        moments = State.at(params).moments
        return cls(work=work, run_id=run_id, params=params, moments=moments, history=())

    def after(self, state: State, measurer: Measurer, sampler: Sampler) -> Self:
        """The checkpoint once `state` is reached. Its history is added when it is written."""
        calibrations = self.calibrations or tuple(
            _Calibration(qubits=each.measured_qubits, counts=each.to_dicts())
            for each in measurer.sites.readouts
        )
        generator = sampler.generator
        position = {
            "rounds_done": sampler.rounds_done,
            "stage": measurer.stage,
            "generator": generator and _GeneratorState(**generator.bit_generator.state),
            "sites": tuple(measurer.sites.surveyed),
            "calibrations": calibrations,
            "params": state.params,
            "moments": state.moments,
            "learned": state.learned,
        }
        return self.model_copy(update=position)

    def inherited(self) -> Self:
        """These steps as the beginning of a new paid run, for which nothing is measured yet."""
        start = self.at_start(self.params, self.work, None)
        kept = {"moments": self.moments, "history": self.history}
        return start.model_copy(update=kept | {"inherited_steps": len(self.history)})

    @property
    def state(self) -> State:
        return State(len(self.history), self.params, self.moments, self.learned)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.moments.shape != (2, len(self.params)) or (self.moments[1] < 0).any():
            raise ValueError("its moments do not fit its parameters")
        if not all({"loss", "lost_rows"} <= entry.keys() for entry in self.history):
            raise ValueError("an entry of its history is incomplete")
        for calibration in self.calibrations:
            calibration.unpack()
        return self


def read_checkpoint(
    path: PathLike, experiment: TrainingExperiment
) -> tuple[Checkpoint | None, TrainingExperiment]:
    """Return the checkpoint if there is a file yet, and the experiment that goes on from it.

    A training that Adam began goes on with Adam, which used to be the default.
    """
    if not Path(path).exists():
        return None, experiment
    saved = Checkpoint.read(path)

    def fits(experiment: TrainingExperiment) -> bool:
        return saved.work == replace(experiment, steps_done=saved.inherited_steps).identity

    if experiment.tuning.optimizer is None and not fits(experiment):
        experiment = replace(experiment, tuning=replace(experiment.tuning, optimizer="adam"))
    # Format 1 named its work otherwise, and a new model used to start from other parameters.
    if saved.version == 1 or (saved.version == 2 and not experiment.warm_start):
        warn([f"{path} is of an older format, so it cannot be checked against this training."])
    elif not fits(experiment):
        raise InputError(
            f"{path} is the checkpoint of another model, other rows or other options. Repeat its "
            "command exactly to resume it, or name a new checkpoint file."
        )
    if saved.params.shape != experiment.start.params.shape:
        raise InputError(f"{path} is damaged (its parameters do not fit the model). {saved.FIX}")
    return saved, experiment
