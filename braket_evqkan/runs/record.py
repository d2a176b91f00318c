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
from braket_evqkan.measurement.controls import RemainingBias
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.measurement.estimate import Estimate, join_rows
from braket_evqkan.model.file import ModelFile, fingerprint
from braket_evqkan.runs.measure import Execution, LoneMeasurer, Measurer, Probe, Reading, chunks
from braket_evqkan.runs.plan import PredictionPlan
from braket_evqkan.runs.result import Rows, RunResult, collect
from braket_evqkan.runs.schedule import Schedule, Setting
from braket_evqkan.runs.side_by_side import SiteDecoder, SiteMeasurer, SiteReading, SiteRound
from braket_evqkan.runs.survey import StoredCounts, SurveyedSite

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


class _Reading(StoredCounts):
    work: tuple[int | None, ...]
    postselected: tuple[int, ...]


class _Measurement(Stored):
    """One setting of some rows, with a reading for each noise scale unless it ran on sites."""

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
            last_layer_angles=probe.angles[:, -1].round(10),  # They only describe what was run.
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


# For each circuit, the shots of every outcome in binary order, or for a wide site those by bits.
_SiteCounts = list[list[int | float]] | list[dict[str, int | float]]
_MAX_LISTED_QUBITS = 6


def _packed(counts: Counts) -> _SiteCounts:
    if (width := len(counts.measured_qubits)) > _MAX_LISTED_QUBITS:
        return counts.to_dicts()
    numbers = counts.outcomes @ 2 ** np.arange(width)[::-1]
    return (counts.table @ np.eye(2**width, dtype=int)[numbers]).tolist()


def _unpacked(qubits: Sequence[int], packed: _SiteCounts) -> Counts:
    def by_bits(shots: Sequence[float]) -> dict[str, float]:
        return {f"{outcome:0{len(qubits)}b}": n for outcome, n in enumerate(shots) if n}

    return Counts.from_dicts(qubits, [by_bits(e) if isinstance(e, list) else e for e in packed])


class _SiteReading(Stored):
    """One site in one bundle. Its counts have the measured qubits of the site's survey."""

    site: NonNegativeInt
    circuits: list[Annotated[int, Field(ge=-1, lt=2**63)]]
    counts: _SiteCounts
    readout: _SiteCounts | None
    controls: _SiteCounts | None
    failed: bool

    @classmethod
    def of(cls, reading: SiteReading) -> Self:
        return cls.model_construct(
            site=reading.site,
            circuits=reading.circuits.tolist(),
            counts=_packed(reading.counts),
            readout=reading.readout and _packed(reading.readout),
            controls=reading.controls and _packed(reading.controls),
            failed=reading.failed,
        )

    def reading(self, sites: Sequence[SurveyedSite]) -> SiteReading:
        qubits = sites[self.site].readout.measured_qubits
        readout, controls = (
            _unpacked(qubits, each) if each else None for each in (self.readout, self.controls)
        )
        counts = _unpacked(qubits, self.counts)
        return SiteReading(
            self.site, np.array(self.circuits), counts, readout, controls, self.failed
        )


class _SiteRound(Stored):
    """Measurements of one shape that shared their sites, and the readings of each noise scale."""

    measurements: Annotated[list[_Measurement], Field(min_length=1)]
    readings: list[Annotated[list[_SiteReading], Field(min_length=1)]]

    @classmethod
    def of(cls, round_: SiteRound) -> Self:
        return cls.model_construct(
            measurements=[_Measurement.of(probe, ()) for probe in round_.probes],
            readings=[list(map(_SiteReading.of, each)) for each in round_.readings],
        )

    def fits(self, sites: Sequence[SurveyedSite], n_scales: int) -> bool:
        shapes = {entry.setting.setting().shape for entry in self.measurements}
        size = sum(len(entry.rows) for entry in self.measurements) * max(s.strata for s in shapes)
        return len(self.readings) == n_scales and all(
            one.site < len(sites)
            and {sites[one.site].shape} == shapes
            and 0 < len(one.circuits) == len(one.counts)
            and max(one.circuits) < size
            and (one.controls is None or (len(one.controls) % 2 == 0))
            for each in self.readings
            for one in each
        )


class RunRecord(Document):
    """A finished run of predictions. docs/shots.md describes each entry."""

    KIND, VERSION, MAX_BYTES = "run record", 2, 2**32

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
    calibrations: list[StoredCounts]
    measurements: list[_Measurement]
    # Version 1 has none of these.
    control_features: Matrix = Field(default_factory=lambda: np.empty((0, 0)))
    expected_bias: RemainingBias | None = None
    sites: tuple[SurveyedSite, ...] = ()
    site_rounds: tuple[_SiteRound, ...] = ()

    @classmethod
    def of(cls, plan: PredictionPlan, execution: Execution, result: RunResult) -> Self:
        """Describe a finished execution, whose measurer kept a log."""
        measurer, profile, rows = execution.measurer, plan.profile, plan.rows
        versions = {"braket-evqkan": __version__, "python": platform.python_version()}
        on_sites = measurer.rounds if isinstance(measurer, SiteMeasurer) else []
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
            shots=execution.schedule.shots.tolist(),
            settings=[
                [list(map(_Setting.of, settings)) for settings in rounds]
                for rounds in plan.schedule.networks
            ],
            noise_scales=measurer.scales,
            pooled_readout=measurer.pooled_readout,
            calibrations=list(map(StoredCounts.of, measurer.calibrations)),
            measurements=[_Measurement.of(*entry) for entry in measurer.log or ()],
            control_features=execution.controls,
            expected_bias=execution.expected_bias,
            sites=result.sites,
            site_rounds=tuple(map(_SiteRound.of, on_sites)),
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
        reference, controls = (
            each.reshape(-1, x.shape[1])
            for each in (self.reference_features, self.control_features)
        )
        schedule = Schedule(settings, np.array(self.shots), len(reference), len(controls))
        trained = model.trained_networks
        measurer = _RecordedSites(self) if self.sites else _RecordedMeasurer(self)
        execution = Execution(
            trained, schedule, x, reference, measurer, controls, self.expected_bias
        )
        result = collect(
            model, rows, self.device.name, execution.estimates(chunks(trained, len(x)))
        )
        result.notes, result.receipt, result.sites = list(self.notes), self.receipt, self.sites
        return result

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        networks, n_rows = self.model.model.networks, len(self.positions)
        n_features = networks[0].n_features
        lengths = {len(self.outside_range), len(self.substituted), len(self.shots)}
        if lengths != {n_rows} or self.features.shape != (n_rows, n_features):
            raise ValueError("its parts disagree on the rows")
        for made_up in (self.reference_features, self.control_features):
            if len(made_up) and made_up.shape[1] != n_features:
                raise ValueError("its made-up rows do not fit the model")
        if not all(one.fits(self.sites, len(self.noise_scales)) for one in self.site_rounds):
            raise ValueError("its counts do not fit its sites")
        if [len(rounds) for rounds in self.settings] != [len(n.round_depths) for n in networks]:
            raise ValueError("its settings do not fit the model")
        for entry in self.measurements:
            circuits = len(entry.rows) * entry.setting.setting().shape.strata
            if [len(each.counts) for each in entry.readings] != [circuits] * len(self.noise_scales):
                raise ValueError("a measurement lacks counts")
        return self


class _RecordedSites(Measurer):
    """Decodes every round of the record, and looks estimates up by what they measured."""

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record.noise_scales)
        decoder = SiteDecoder(record.sites, self.scales)
        found: dict[tuple[str, int, Setting], list[Estimate]] = defaultdict(list)
        rows: dict[tuple[str, int, Setting], list[int]] = defaultdict(list)
        for round_ in record.site_rounds:
            asked = [(entry.setting.setting(), len(entry.rows)) for entry in round_.measurements]
            readings = [[one.reading(record.sites) for one in each] for each in round_.readings]
            estimates = decoder.decode(asked, readings)
            for entry, estimate in zip(round_.measurements, estimates, strict=True):
                key = entry.purpose, entry.network, entry.setting.setting()
                found[key].append(estimate)
                rows[key] += entry.rows
        self._estimates = {key: join_rows(each) for key, each in found.items()}
        self._places = {key: {row: k for k, row in enumerate(each)} for key, each in rows.items()}

    def measure(self, probes: Sequence[Probe]) -> list[Estimate]:
        found = []
        for probe in probes:
            key, rows = (probe.purpose, probe.network, probe.setting), np.asarray(probe.rows)
            places = self._places.get(key, {})
            if missing := set(rows.tolist()).difference(places):
                raise InputError(f"it has no counts of row {min(missing)}")
            found.append(
                self._estimates[key].take(np.array([places[row] for row in rows.tolist()]))
            )
        return found


class _RecordedMeasurer(LoneMeasurer):
    """Looks counts up by what they measured, so nothing depends on today's compiler."""

    def __init__(self, record: RunRecord) -> None:
        super().__init__(record.noise_scales)
        self.pooled_readout = record.pooled_readout
        self.calibrations = [entry.unpack() for entry in record.calibrations]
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
