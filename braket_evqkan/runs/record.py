"""The run record: every count of a run, with what is needed to read them again without a device."""

import json
import platform
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from braket_evqkan import __version__
from braket_evqkan.arrays import Array
from braket_evqkan.circuits.family import Answers, Layout
from braket_evqkan.devices.manifest import Label
from braket_evqkan.documents import Document, Matrix, Stored
from braket_evqkan.errors import InputError
from braket_evqkan.measurement.controls import Calibration, Controlled
from braket_evqkan.measurement.counts import StoredCounts
from braket_evqkan.measurement.decoder import Reading
from braket_evqkan.measurement.estimate import Estimate, join_rows
from braket_evqkan.measurement.mitigation import RemainingBias
from braket_evqkan.measurement.readout import Readout
from braket_evqkan.runs.chain import Predictor, chunks
from braket_evqkan.runs.measurer import Measurement, Measurer
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.probe import Probe
from braket_evqkan.runs.result import Rows, RunResult
from braket_evqkan.runs.rounds import Execution
from braket_evqkan.runs.schedule import Schedule
from braket_evqkan.runs.setup import NO_DEVICE
from braket_evqkan.runs.survey import SurveyedSite, shape_name

LIBRARIES = ("amazon-braket-sdk", "amazon-braket-default-simulator", "numpy", "scipy")

_Count = Annotated[int, Field(ge=0, lt=2**63)]

_Json = dict[str, Any]


class _Device(Stored):
    name: str
    arn: str | None
    calibration_date: str | None


class _Controls(StoredCounts):
    """The counts of a site's controls, with their `Answers`."""

    paulis: tuple[str, ...]
    means: Matrix
    paired: bool


class _Reading(Stored):
    layout: Layout
    circuits: list[Annotated[int, Field(ge=-1, lt=2**63)]]
    counts: StoredCounts
    readouts: Sequence[StoredCounts] = ()
    pooled: bool = False
    controls: _Controls | None = None
    failed: bool = False

    @classmethod
    def of(cls, reading: Reading) -> Self:
        layout, circuits, counts, seen, failed = reading
        controls = None
        if isinstance(seen, Controlled):
            parts = vars(StoredCounts.of(seen.controls)) | seen.answers._asdict()
            controls = _Controls.model_construct(**parts)
        return cls.model_construct(
            layout=layout,
            circuits=circuits.tolist(),
            counts=StoredCounts.of(counts),
            readouts=[*map(StoredCounts.of, seen.readout.counts)] if seen else [],
            pooled=bool(seen and seen.readout.pooled),
            controls=controls,
            failed=failed,
        )

    def unpack(self, rescales: bool) -> Reading:
        seen = None
        if self.readouts:
            readout = Readout.from_counts([c.unpack() for c in self.readouts], pooled=self.pooled)
            seen = Calibration(self.layout, readout)
            if known := self.controls:
                answers = Answers(known.paulis, known.means, known.paired)
                seen = Controlled(self.layout, readout, known.unpack(), answers, rescales)
        return Reading(
            self.layout, np.array(self.circuits), self.counts.unpack(), seen, self.failed
        )

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        known = self.controls
        if not 0 < len(self.circuits) == len(self.counts.counts) or (
            known and known.means.shape != (len(known.counts), 1 + len(known.paulis))
        ):
            raise ValueError("its counts do not fit its circuits")
        return self


class _Measurement(Stored):
    family: str
    probes: Annotated[list[Label], Field(min_length=1)]
    readings: list[Annotated[list[_Reading], Field(min_length=1)]]
    bias: RemainingBias
    left_out: Sequence[list[_Reading]] = ()

    @classmethod
    def of(cls, measurement: Measurement) -> Self:
        return cls.model_construct(
            family=measurement.family,
            probes=measurement.probes,
            readings=[[*map(_Reading.of, each)] for each in measurement.readings],
            bias=measurement.bias,
            left_out=[[*map(_Reading.of, each)] for each in measurement.left_out],
        )

    def unpack(self) -> Measurement:
        readings = [[one.unpack(len(self.readings) == 1) for one in each] for each in self.readings]
        return Measurement(self.family, self.probes, readings, self.bias)

    @model_validator(mode="after")
    def _readings_fit(self) -> Self:
        rows = sum(len(probe.rows) for probe in self.probes)
        widths = {len(pauli) for probe in self.probes for pauli in probe.paulis}
        for one in (reading for each in self.readings for reading in each):
            if max(one.circuits) >= rows * one.layout.strata or widths != {len(one.layout.work)}:
                raise ValueError("its counts do not fit its rows")
        return self


class RunRecord(Document):
    """A finished run of predictions. docs/formats.md describes each entry."""

    KIND, VERSION, MAX_BYTES = "run record", 4, 2**32

    finished: str
    versions: dict[str, str]
    device: _Device
    options: dict[str, Any]
    receipt: dict[str, Any] | None
    notes: list[str]
    reported: dict[str, Any]
    kind: str
    model: dict[str, Any]
    model_sha256: str
    table_rows: PositiveInt
    positions: Annotated[list[_Count], Field(min_length=1)]
    outside_range: list[bool]
    substituted: list[bool]
    failed: list[bool]
    features: Matrix
    reference_features: Matrix
    control_features: Matrix
    shots: list[_Count]
    noise_scales: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    sites: tuple[SurveyedSite, ...]
    measurements: list[_Measurement]

    @classmethod
    def of(
        cls,
        experiment: PredictionExperiment,
        schedule: Schedule,
        measurements: Sequence[Measurement],
        result: RunResult,
    ) -> Self:
        versions = {"braket-evqkan": __version__, "python": platform.python_version()}
        table, rows = result.comparison(), experiment.rows
        reported = table.to_json(orient="split", double_precision=15, default_handler=str)
        return cls.model_construct(
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            versions=versions | {name: version(name) for name in LIBRARIES},
            device=_Device.model_validate(experiment.profile, from_attributes=True),
            options=asdict(experiment.options),
            receipt=result.receipt and dict(result.receipt),
            notes=result.notes,
            reported=json.loads(reported),
            kind=experiment.predictor.KIND,
            model=experiment.predictor.stored(),
            model_sha256=experiment.predictor.fingerprint,
            table_rows=rows.total,
            positions=rows.positions.tolist(),
            outside_range=rows.outside_range.tolist(),
            substituted=rows.substituted.tolist(),
            failed=result.failed.tolist(),
            features=rows.x,
            reference_features=schedule.reference,
            control_features=schedule.controls,
            shots=schedule.row_shots.tolist(),
            noise_scales=experiment.setup.scales,
            sites=result.sites,
            measurements=[*map(_Measurement.of, measurements)],
        )

    @property
    def all_features(self) -> Array:
        """The user's rows, and then the made-up ones."""
        return np.vstack([self.features, *self.reference_features, *self.control_features])

    def analyse(self, predictor: Predictor) -> RunResult:
        """Compute the run's result again from its counts. `predictor` is made from `model`."""
        chains, x = predictor.chains, self.features
        if x.shape[1] != chains[0].made_up(1, np.random.default_rng(0)).shape[1]:
            raise InputError("its rows do not fit its model")
        flags = np.array(self.outside_range), np.array(self.substituted)
        rows = Rows(x, *flags, np.array(self.positions), self.table_rows)
        shots = np.array(self.shots)
        rounds = tuple(chain.rounds(shots, NO_DEVICE) for chain in chains)
        schedule = Schedule(rounds, x, shots, self.reference_features, self.control_features)
        estimates = Execution(chains, schedule, _Replay(self)).estimates(chunks(chains, len(x)))
        result = predictor.collect(rows, self.device.name, estimates)
        result.notes, result.receipt, result.sites = list(self.notes), self.receipt, self.sites
        result.failed = np.array(self.failed)
        return result

    @model_validator(mode="before")
    @classmethod
    def _convert(cls, content: Any) -> Any:
        return converted(content) if content.get("version", cls.VERSION) < cls.VERSION else content

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        parts = self.outside_range, self.substituted, self.failed, self.shots, self.features
        if {len(part) for part in parts} != {len(self.positions)}:
            raise ValueError("its parts disagree on the rows")
        for made_up in (self.reference_features, self.control_features):
            if len(made_up) and made_up.shape[1] != self.features.shape[1]:
                raise ValueError("its made-up rows do not fit the model")
        if any(len(one.readings) != len(self.noise_scales) for one in self.measurements):
            raise ValueError("a measurement lacks counts")
        return self


class _Replay(Measurer):
    """Looks estimates up by what they measured, so that nothing depends on today's circuits."""

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record.noise_scales)
        found: dict[Hashable, list[tuple[Label, Estimate]]] = defaultdict(list)
        for measurement in (each.unpack() for each in record.measurements):
            estimates = measurement.estimates(record.noise_scales)
            for probe, estimate in zip(measurement.probes, estimates, strict=True):
                found[probe.key].append((probe, estimate))
        self._estimates = {key: join_rows([e for _, e in each]) for key, each in found.items()}
        self._places = {
            key: {row: k for k, row in enumerate(np.hstack([p.rows for p, _ in each]).tolist())}
            for key, each in found.items()
        }

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        found = []
        for probe in probes:
            key, rows = probe.key, probe.rows.tolist()
            places = self._places.get(key, {})
            if missing := set(rows).difference(places):
                raise InputError(f"it has no counts of row {min(missing)}")
            found.append(self._estimates[key].take(np.array([places[row] for row in rows])))
        return found


def converted(record: _Json) -> _Json:
    record = _with_measurements(record) if record["version"] < 3 else record
    # A note on the table used to begin with its whole path, which a report must not publish.
    if isinstance(notes := record.get("notes"), list):
        notes = [re.sub(r"^.*?[/\\](?=[^/\\]*: Column )", "", str(note)) for note in notes]
    return record | {"notes": notes}


def _with_measurements(record: _Json) -> _Json:
    """Versions 1 and 2, all of which were of networks."""
    try:
        measurements = [
            *(_lone(record, entry) for entry in record["measurements"]),
            *(_on_sites(record, entry) for entry in record.get("site_rounds", ())),
        ]
        failed = [_most_sites_failed(record.get("sites", ()))] * len(record["positions"])
    except (LookupError, TypeError) as error:
        raise ValueError(f"its measurements are not whole: {error!r}") from error
    later: _Json = {"control_features": [], "sites": []}
    return later | record | {"kind": "model", "measurements": measurements, "failed": failed}


def _most_sites_failed(sites: list[_Json]) -> bool:
    """These versions did not tell the rows apart: a run was usable as a whole, or not at all."""
    verdicts = [site["verdict"] for site in sites]
    return verdicts.count("failed later") > verdicts.count("used")


def _measurement(record: _Json, entries: list[_Json], readings: list[list[_Json]]) -> _Json:
    probes = []
    for entry in entries:
        rounds, setting = record["settings"][entry["network"]], entry["setting"]
        number = [setting in settings for settings in rounds].index(True)
        probes.append(
            entry | {"chain": entry["network"], "round": number, "paulis": setting["paulis"]}
        )
    # Only the outputs were given a bias.
    bias = record.get("expected_bias") if number == len(rounds) - 1 else None
    return {
        "family": shape_name(setting),
        "probes": probes,
        "readings": readings,
        "bias": bias or {},
    }


def _lone(record: _Json, entry: _Json) -> _Json:
    """Each circuit ran by itself, and the whole run had one calibration of the readout."""
    shared = {"readouts": record["calibrations"], "pooled": record["pooled_readout"]}
    readings = [
        [{"layout": each, "counts": each, "circuits": [*range(len(each["counts"]))], **shared}]
        for each in entry["readings"]
    ]
    return _measurement(record, [entry], readings)


def _on_sites(record: _Json, entry: _Json) -> _Json:
    def reading(old: _Json) -> _Json:
        site = record["sites"][old["site"]]
        qubits = {"measured_qubits": site["readout"]["measured_qubits"]}
        new = old | {"layout": site["layout"], "counts": qubits | {"counts": old["counts"]}}
        if old["controls"]:
            new["readouts"] = [site["readout"], qubits | {"counts": old["readout"]}]
            answers = _answers(site["shape"], len(old["controls"]) // 2)
            new["controls"] = qubits | {"counts": old["controls"]} | answers
        return new

    readings = [[*map(reading, each)] for each in entry["readings"]]
    return _measurement(record, entry["measurements"], readings)


def _answers(shape: _Json, pairs: int) -> _Json:
    """Controls made one string +1 and -1 in turn, unless that would have been Y on a real state."""
    target, *index = shape["basis"].replace("I", "Z")
    if target == "Y" and shape["start"] != "ry_rx":
        return {"paulis": ["I" * shape["n_qubits"]], "means": [[1, 1]] * 2 * pairs, "paired": False}
    with_index = shape["synthesis"] != "split" and target != "Y" and set(index) == {"Z"}
    pauli = (target + "Z" * with_index).ljust(shape["n_qubits"], "I")
    return {"paulis": [pauli], "means": [[1, 1], [1, -1]] * pairs, "paired": True}
