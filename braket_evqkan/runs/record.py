"""The run record: every count of a run, with what is needed to read them again without a device."""

import json
import platform
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from braket_evqkan import __version__
from braket_evqkan.circuits.shape import Layout, Shape
from braket_evqkan.documents import Document, Matrices, Matrix, Stored
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.model.file import ModelFile, fingerprint
from braket_evqkan.runs.measure import Execution, Measurer, Probe, Reading, chunks
from braket_evqkan.runs.plan import PredictionPlan
from braket_evqkan.runs.result import Rows, RunResult, collect
from braket_evqkan.runs.schedule import Schedule, Setting

LIBRARIES = ("amazon-braket-sdk", "amazon-braket-default-simulator", "numpy", "scipy")

_Count = Annotated[int, Field(ge=0, lt=2**63)]


class _Device(Stored):
    name: str
    arn: str | None
    calibration_date: str | None


class _Setting(Stored):
    n_qubits: PositiveInt
    n_layers: PositiveInt
    start: str
    basis: str
    synthesis: str
    paulis: tuple[str, ...]

    @classmethod
    def of(cls, setting: Setting) -> Self:
        return cls(**asdict(setting.shape), paulis=setting.paulis)

    def setting(self) -> Setting:
        return Setting(Shape(**self.model_dump(exclude={"paulis"})), self.paulis)


class _Counts(Stored):
    measured_qubits: tuple[NonNegativeInt, ...]
    counts: list[dict[str, int | float]]


class _Reading(_Counts):
    work: tuple[int | None, ...]
    postselected: tuple[int, ...]


class _Measurement(Stored):
    """One setting of some rows, with a reading for each noise scale."""

    purpose: str
    network: NonNegativeInt
    setting: _Setting
    rows: list[_Count]
    last_layer_angles: Matrices
    readings: list[_Reading]

    @classmethod
    def of(cls, probe: Probe, readings: Sequence[Reading]) -> Self:
        return cls.model_construct(
            purpose=probe.purpose,
            network=probe.network,
            setting=_Setting.of(probe.setting),
            rows=np.asarray(probe.rows).tolist(),
            last_layer_angles=probe.angles[:, -1],
            readings=[
                _Reading(
                    work=each.layout.work,
                    postselected=each.layout.postselected,
                    measured_qubits=each.counts.measured_qubits,
                    counts=each.counts.to_dicts(),
                )
                for each in readings
            ],
        )


class RunRecord(Document):
    """A finished run of predictions. docs/shots.md describes each entry."""

    KIND, MAX_BYTES = "run record", 2**32

    finished: str
    versions: dict[str, str]
    device: _Device
    options: dict[str, Any]
    receipt: dict[str, Any] | None
    model_sha256: str
    notes: list[str]
    reported: dict[str, Any]
    model: ModelFile
    table_rows: PositiveInt
    positions: Annotated[list[_Count], Field(min_length=1)]
    outside_range: list[bool]
    substituted: list[bool]
    features: Matrix
    reference_features: Matrix
    shots: list[_Count]
    settings: list[list[Annotated[list[_Setting], Field(min_length=1)]]]
    noise_scales: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    pooled_readout: bool
    calibrations: list[_Counts]
    measurements: list[_Measurement]

    @classmethod
    def of(cls, plan: PredictionPlan, execution: Execution, result: RunResult) -> Self:
        """Describe a finished execution, whose measurer kept a log."""
        measurer, profile, rows = execution.measurer, plan.profile, plan.rows
        versions = {"braket-evqkan": __version__, "python": platform.python_version()}
        table = result.comparison()
        reported = table.to_json(orient="split", double_precision=15, default_handler=str)
        return cls.model_construct(
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            versions=versions | {name: version(name) for name in LIBRARIES},
            device=_Device.model_validate(profile, from_attributes=True),
            options=asdict(plan.options),
            receipt=result.receipt and dict(result.receipt),
            model_sha256=fingerprint(plan.model),
            notes=result.notes,
            reported=json.loads(reported),
            model=ModelFile.of(plan.model),
            table_rows=rows.total,
            positions=rows.positions.tolist(),
            outside_range=rows.outside_range.tolist(),
            substituted=rows.substituted.tolist(),
            features=rows.x,
            reference_features=execution.reference,
            shots=plan.schedule.shots.tolist(),
            settings=[
                [list(map(_Setting.of, settings)) for settings in rounds]
                for rounds in plan.schedule.networks
            ],
            noise_scales=measurer.scales,
            pooled_readout=measurer.pooled_readout,
            calibrations=[
                _Counts(measured_qubits=counts.measured_qubits, counts=counts.to_dicts())
                for counts in measurer.calibrations
            ],
            measurements=[_Measurement.of(*entry) for entry in measurer.log or ()],
        )

    def analyse(self) -> RunResult:
        """Compute the run's result again from its counts."""
        model, x = self.model.model, self.features
        flags = np.array(self.outside_range), np.array(self.substituted)
        rows = Rows(x, *flags, np.array(self.positions), self.table_rows)
        settings = tuple(
            tuple(tuple(each.setting() for each in settings) for settings in rounds)
            for rounds in self.settings
        )
        reference = self.reference_features.reshape(-1, x.shape[1])
        schedule = Schedule(settings, np.array(self.shots), len(reference))
        trained = model.trained_networks
        execution = Execution(trained, schedule, x, reference, _RecordedMeasurer(self))
        result = collect(
            model, rows, self.device.name, execution.estimates(chunks(trained, len(x)))
        )
        result.notes, result.receipt = list(self.notes), self.receipt
        return result

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        networks, n_rows = self.model.model.networks, len(self.positions)
        n_features = networks[0].n_features
        lengths = {len(self.outside_range), len(self.substituted), len(self.shots)}
        if lengths != {n_rows} or self.features.shape != (n_rows, n_features):
            raise ValueError("its parts disagree on the rows")
        if len(self.reference_features) and self.reference_features.shape[1] != n_features:
            raise ValueError("its reference rows do not fit the model")
        if [len(rounds) for rounds in self.settings] != [len(n.round_depths) for n in networks]:
            raise ValueError("its settings do not fit the model")
        for entry in self.measurements:
            circuits = len(entry.rows) * entry.setting.setting().shape.strata
            if [len(each.counts) for each in entry.readings] != [circuits] * len(self.noise_scales):
                raise ValueError("a measurement lacks counts")
        return self


class _RecordedMeasurer(Measurer):
    """Looks counts up by what they measured, so nothing depends on today's compiler."""

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record.noise_scales)
        self.pooled_readout = record.pooled_readout
        self.calibrations = [
            Counts.from_dicts(entry.measured_qubits, entry.counts) for entry in record.calibrations
        ]
        self._places: dict[tuple[str, int, Setting], dict[int, tuple[_Measurement, int]]]
        self._places = defaultdict(dict)
        for entry in record.measurements:
            key = entry.purpose, entry.network, entry.setting.setting()
            self._places[key] |= {row: (entry, k) for k, row in enumerate(entry.rows)}

    def read(self, probes: Sequence[Probe]) -> list[list[Reading]]:
        return [[self._read(probe, k) for k in range(len(self.scales))] for probe in probes]

    def _read(self, probe: Probe, scale: int) -> Reading:
        places = self._places[probe.purpose, probe.network, probe.setting]
        strata, dicts = probe.setting.shape.strata, []
        for row in np.asarray(probe.rows).tolist():
            if row not in places:
                raise InputError(f"it has no counts of row {row}")
            entry, k = places[row]
            reading = entry.readings[scale]
            dicts += reading.counts[k * strata : (k + 1) * strata]
        layout = Layout(reading.work, reading.postselected)
        return Reading(layout, Counts.from_dicts(reading.measured_qubits, dicts))
