"""The run record: every count of a run, with what is needed to read them again without a device."""

import platform
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np

from braket_evqkan import __version__
from braket_evqkan.circuits.shape import Layout, Shape
from braket_evqkan.devices.profile import Profile
from braket_evqkan.files import PathLike, read_document, write_document
from braket_evqkan.measurement.counts import Counts
from braket_evqkan.network import TrainedNetwork
from braket_evqkan.runs.execution import Execution
from braket_evqkan.runs.meter import Meter, Probe, Reading
from braket_evqkan.runs.schedule import Schedule, Setting

KIND, VERSION = "run record", 1
MAX_BYTES = 2**32
# A recorded run holds all its counts in memory, and a paid one all the circuits of a round.
MAX_RECORDED_CIRCUITS = 1_000_000
LIBRARIES = ("amazon-braket-sdk", "amazon-braket-default-simulator", "numpy", "scipy")
SHAPE_FIELDS = ("n_qubits", "n_layers", "start", "basis", "synthesis")


def write_record(
    path: PathLike, execution: Execution, profile: Profile, about: Mapping[str, Any]
) -> None:
    """Write a finished execution, whose meter kept a log, after the entries of `about`."""
    meter, schedule = execution.meter, execution.schedule
    versions = {"braket-evqkan": __version__, "python": platform.python_version()}
    date = profile.calibration_date
    body = {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions | {name: version(name) for name in LIBRARIES},
        "device": {
            "name": profile.name,
            "arn": profile.arn,
            "calibration_date": date and str(date),
        },
        **about,
        "features": execution.x.tolist(),
        "reference_features": execution.reference.tolist(),
        "shots": schedule.shots.tolist(),
        "settings": [
            [[_setting_to_json(setting) for setting in settings] for settings in rounds]
            for rounds in schedule.networks
        ],
        "noise_scales": list(meter.scales),
        "pooled_readout": meter.pooled_readout,
        "calibrations": [_counts_to_json(counts) for counts in meter.calibrations],
        "measurements": [_measurement_to_json(*entry) for entry in meter.log or ()],
    }
    write_document(path, KIND, VERSION, body)


def read_record(path: PathLike) -> dict[str, Any]:
    return read_document(path, KIND, VERSION, max_bytes=MAX_BYTES)


def replay(record: Mapping[str, Any], networks: Sequence[TrainedNetwork]) -> Execution:
    """Return the execution that reads the record's counts in place of a device's."""
    n_features = networks[0].network.n_features
    x, reference = (
        np.array(record[key], dtype=float).reshape(len(record[key]), n_features)
        for key in ("features", "reference_features")
    )
    settings = tuple(
        tuple(tuple(map(_setting_from_json, settings)) for settings in rounds)
        for rounds in record["settings"]
    )
    schedule = Schedule(settings, np.array(record["shots"], dtype=int), len(reference))
    return Execution(networks, schedule, x, reference, RecordedMeter(record))


class RecordedMeter(Meter):
    """Looks counts up by what they measured, so nothing depends on today's compiler."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        super().__init__(tuple(record["noise_scales"]))
        self.pooled_readout = record["pooled_readout"]
        self.calibrations = [
            Counts.from_dicts(entry["measured_qubits"], entry["counts"])
            for entry in record["calibrations"]
        ]
        self._places: dict[tuple[Any, ...], dict[int, tuple[Any, int]]] = defaultdict(dict)
        for entry in record["measurements"]:
            key = entry["purpose"], entry["network"], _setting_from_json(entry["setting"])
            self._places[key] |= {row: (entry, k) for k, row in enumerate(entry["rows"])}

    def read(self, probes: Sequence[Probe]) -> list[list[Reading]]:
        return [[self._read(probe, k) for k in range(len(self.scales))] for probe in probes]

    def _read(self, probe: Probe, scale: int) -> Reading:
        places = self._places[probe.purpose, probe.network, probe.setting]
        strata, dicts = probe.setting.shape.strata, []
        for row in np.asarray(probe.rows).tolist():
            entry, k = places[row]
            reading = entry["readings"][scale]
            dicts += reading["counts"][k * strata : (k + 1) * strata]
        layout = Layout(tuple(reading["work"]), tuple(reading["postselected"]))
        return Reading(layout, Counts.from_dicts(reading["measured_qubits"], dicts))


def _setting_to_json(setting: Setting) -> dict[str, Any]:
    shape = {name: getattr(setting.shape, name) for name in SHAPE_FIELDS}
    return shape | {"paulis": list(setting.paulis)}


def _setting_from_json(entry: Mapping[str, Any]) -> Setting:
    return Setting(Shape(*(entry[name] for name in SHAPE_FIELDS)), tuple(entry["paulis"]))


def _counts_to_json(counts: Counts) -> dict[str, Any]:
    return {"measured_qubits": list(counts.measured_qubits), "counts": counts.to_dicts()}


def _measurement_to_json(probe: Probe, readings: Sequence[Reading]) -> dict[str, Any]:
    return {
        "purpose": probe.purpose,
        "network": probe.network,
        "setting": _setting_to_json(probe.setting),
        "rows": np.asarray(probe.rows).tolist(),
        "last_layer_angles": probe.angles[:, -1].tolist(),
        "readings": [
            {"work": list(r.layout.work), "postselected": list(r.layout.postselected)}
            | _counts_to_json(r.counts)
            for r in readings
        ],
    }
