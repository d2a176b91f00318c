import json

import numpy as np
import pandas as pd
import pytest
from braket.circuits import Circuit

from braket_evqkan import EVQKANRegressor
from braket_evqkan.circuits.batch import CircuitBatch, standard_qasm
from braket_evqkan.circuits.gates import Gate, braket_operator
from braket_evqkan.cli.main import main
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.devices.simulator import probabilities

X = pd.DataFrame(np.random.default_rng(0).uniform(size=(12, 2)).round(3), columns=["a", "b"])


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = EVQKANRegressor.paper(n_layers=1, max_iter=40).fit(X, X.a - X.b)
    fitted.save("model.json")
    X.to_csv("rows.csv", index=False)
    return fitted


def test_the_table_counts_each_synthesis_on_each_device(model, capsys):
    assert main(["circuit", "model.json", "rows.csv", "--row", "3", "--json"]) == 0
    rows = {(r["device"], r["synthesis"]): r for r in json.loads(capsys.readouterr().out)}
    assert len(rows) == 9
    toffoli, split = rows["emulator:ionq", "toffoli"], rows["emulator:ionq", "split"]
    assert (toffoli["circuits"], toffoli["qubits"], toffoli["two_qubit_gates"]) == (1, 8, 132)
    assert (split["circuits"], split["qubits"], split["two_qubit_gates"]) == (4, 3, 4)
    assert toffoli["fidelity"] < split["fidelity"] < rows["local", "split"]["fidelity"] == 1
    assert split["acceptance"] == pytest.approx(model.acceptance(X)[2])


def test_exported_files_give_the_rows_prediction_when_read_as_they_say(model, tmp_path):
    assert main(["circuit", "model.json", "rows.csv", "--row", "2", "--qasm", "out"]) == 0
    texts = [path.read_text() for path in sorted((tmp_path / "out").iterdir())]
    assert all("0 on qubits 1, 2; read Z0 from qubit 0" in text for text in texts)
    batch = CircuitBatch.from_braket([Circuit.from_ir(text) for text in texts])
    zero, one = probabilities(batch, find_profile("local"))[:, [0b000, 0b100]].T
    signs = [1 if "Z1 as +1" in text else -1 for text in texts]
    assert signs @ (zero - one) / sum(zero + one) == pytest.approx(model.predict(X)[1])


def test_without_a_table_it_draws_and_tabulates(model, capsys):
    assert main(["circuit", "model.json", "--device", "ionq", "--synthesis", "split"]) == 0
    printed = capsys.readouterr().out
    assert printed.isascii()
    assert all(part in printed for part in ("Circuit 4 of 4", "GPi2", "two-qubit gates"))


def test_a_circuit_that_a_device_would_refuse_is_listed_with_the_reason(model, capsys):
    EVQKANRegressor.paper(n_layers=5, max_iter=2).fit(X, X.a).save("deep.json")
    assert main(["circuit", "deep.json", "--device", "ionq", "--synthesis", "toffoli"]) == 0
    printed = capsys.readouterr()
    assert "660" in printed.out
    assert "too many to draw" in printed.err
    assert "ionq takes at most 2,000" in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rows.csv", "--row", "13"], "from 1 to 12, not 13"),
        (["--row", "2"], "Name the table"),
        (["--device", "ibm"], "no device 'ibm'"),
        (["--qasm", "rows.csv"], "is a file"),
        (["--qasm", ".", "--synthesis", "compact"], "from another export"),
    ],
)
def test_bad_arguments_get_a_message(model, tmp_path, capsys, arguments, message):
    (tmp_path / "circuit-2.qasm").touch()
    assert main(["circuit", "model.json", *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("device", ["local", "ionq", "rigetti"])
@pytest.mark.parametrize("synthesis", ["split", "toffoli"])
def test_qiskit_loads_the_standard_dialect_and_agrees_with_braket(
    model, tmp_path, device, synthesis
):
    pytest.importorskip("qiskit_qasm3_import")
    from qiskit import qasm3
    from qiskit.quantum_info import Statevector

    command = ["circuit", "model.json", "rows.csv", "--device", device, "--synthesis", synthesis]
    assert main([*command, "--qasm", "standard", "--dialect", "standard"]) == 0
    assert main([*command, "--qasm", "braket"]) == 0

    loaded = qasm3.loads((tmp_path / "standard/circuit-1.qasm").read_text())
    measured = [loaded.find_bit(s.qubits[0]).index for s in loaded.data if s.name == "measure"]
    loaded.remove_final_measurements()
    batch = CircuitBatch.from_braket(
        Circuit.from_ir((tmp_path / "braket/circuit-1.qasm").read_text())
    )
    np.testing.assert_allclose(
        Statevector(loaded).probabilities(measured[::-1]),
        probabilities(batch, find_profile("local"))[0],
        atol=1e-9,
    )


@pytest.mark.parametrize(
    "step",
    [
        Gate("prx", (0,), (0.3, 1.1)),
        Gate("gpi", (0,), (0.7,)),
        Gate("gpi2", (0,), (0.7,)),
        Gate("xx", (0, 1), (0.4,)),
        Gate("zz", (0, 1), (0.4,)),
    ],
    ids=lambda step: step.name,
)
def test_devices_own_gates_are_defined_as_braket_has_them(step):
    pytest.importorskip("qiskit_qasm3_import")
    from qiskit import qasm3
    from qiskit.quantum_info import Operator

    loaded = qasm3.loads(standard_qasm(CircuitBatch((step,), step.qubits))[0])
    loaded.remove_final_measurements()
    assert Operator(loaded).equiv(braket_operator(step.name, *step.angles).to_matrix())
