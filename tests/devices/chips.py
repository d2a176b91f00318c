"""Capability documents made for a test."""

import json

from braket_evqkan.devices.profile import find_profile


def even_lattice():
    """Rigetti's document with every part in service, and the median figures on all of them."""
    document = json.loads(find_profile("rigetti").document)
    for qubit in document["standardized"]["oneQubitProperties"].values():
        gate, _, readout = qubit["oneQubitFidelity"]
        qubit["oneQubitFidelity"] = [gate | {"fidelity": 0.998}, readout | {"fidelity": 0.96}]
    for pair in document["standardized"]["twoQubitProperties"].values():
        pair["twoQubitGateFidelity"][0]["fidelity"] = 0.988
    return document


def even_emulator(folder):
    """The name of the emulator of `even_lattice`, whose document is saved in `folder`."""
    (folder / "even.json").write_text(json.dumps(even_lattice()))
    return f"emulator:{folder / 'even.json'}"
