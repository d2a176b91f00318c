"""Run records of earlier versions, rewritten in today's layout."""

import re
from typing import Any

from braket_evqkan.runs.survey import shape_name

_Json = dict[str, Any]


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
