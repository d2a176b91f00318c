"""Each vendor's value at work on the fake service, which has its own rules, noise and bill."""

import json
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from braket.circuits import Circuit
from braket.device_schema.iqm import IqmDeviceParameters
from braket.emulation.local_emulator import LocalEmulator
from braket.ir.openqasm import Program
from braket.schema_common import BraketSchemaBase

import braket_evqkan
from braket_evqkan import EVQKANRegressor
from braket_evqkan.devices.aws import AwsExecutor, open_session
from braket_evqkan.devices.catalog import LISTINGS, builtin_document
from braket_evqkan.devices.tasks import TaskPayload
from braket_evqkan.paper.tasks import fitting_task
from tests.circuits.outcomes import DOCUMENTS
from tests.fake_aws.circuits import parse
from tests.fake_aws.rehearsal import Rehearsal, command
from tests.fake_aws.rules import EMERALD, FORTE_1, GARNET, IONQ, Device

PRECISION = ("--precision", "0.02")
ACME = "arn:aws:braket:eu-west-2::device/qpu/acme/Anvil"
NEW_VENDOR = f"""
_ANVIL = Listing(
    "{ACME}",
    name="acme",
    rate="0.002",
    qubits=12,
    shots=(1, 9_000),
    set_shots=(1, 90_000),
    chip=Lattice([(0, 4)] * 3, [0.001] * 9, [0.01] * 9, [0.005] * 9, seed=0, first_qubit=3),
)
VENDORS["acme"] = Vendor("Acme", (_ANVIL,), PhasedRxWriter)
"""


@pytest.fixture(scope="module")
def equation_8():
    x, y, new, _ = fitting_task("equation8", train_size=200, test_size=200)
    X, rows = (pd.DataFrame(each, columns=list("abcd")) for each in (x, new))
    return EVQKANRegressor(random_state=0).fit(X, y), rows


@pytest.fixture
def rehearsal(aws, aws_servers, tmp_path, equation_8):
    return Rehearsal(aws_servers, tmp_path, *equation_8)


@pytest.fixture
def garnet(shared_file):
    return json.loads(Path(shared_file(DOCUMENTS["iqm"])).read_bytes())


@pytest.mark.parametrize(("weather", "share"), [("listed", 0.15), ("rough", 0.5)])
def test_garnet_meets_the_precision_near_its_offline_price(rehearsal, garnet, weather, share):
    day = rehearsal.run("iqm", weather, 0, PRECISION, garnet)
    _, out, _ = command("cost", *rehearsal.files, "--device", "iqm", "--json", *PRECISION)
    assert day.bill <= min(day.total, 220)
    assert float(day.bill) == pytest.approx(float(json.loads(out)["iqm"]["expected"]), rel=share)
    assert day.error <= 0.023
    assert day.covered.mean() >= 0.92


def test_garnet_gets_its_own_gates_side_by_side(aws, equation_8, garnet):
    model, rows = equation_8
    aws.devices[GARNET].calibration = garnet
    model.run(rows[:20], "iqm", shots=2000, max_cost=100)
    longest = max(aws.shots_run, key=lambda source: len(parse(source).gates))
    assert parse(longest).verbatim
    assert {name for name, _, _ in parse(longest).gates} == {"prx", "cz"}
    assert len(parse(longest).qubits) >= 15
    LocalEmulator.from_json(json.dumps(garnet)).validate(Circuit.from_ir(Program(source=longest)))


def test_a_lone_circuit_has_the_parameters_that_garnets_document_names(aws, garnet):
    source = Circuit().add_verbatim_box(Circuit().prx(1, 1, 0)).measure(1).to_ir("OPENQASM").source
    task = TaskPayload(sources=(source,), shots=10, qubits=1, verbatim=True)
    arn = AwsExecutor(open_session(GARNET), GARNET, "run").submit(task, "token")
    sent = BraketSchemaBase.parse_raw_schema(aws.tasks[arn].request["deviceParameters"])
    assert isinstance(sent, IqmDeviceParameters)
    assert garnet["deviceParameters"]["title"] == type(sent).__name__
    assert not sent.paradigmParameters.disableQubitRewiring


@pytest.mark.parametrize(
    ("weather", "options"),
    [("listed", PRECISION), ("rough", PRECISION), ("rough", ("--shots", "10"))],
)
def test_emeralds_quote_covers_a_whole_chip_as_good_as_garnet(rehearsal, weather, options):
    listing = LISTINGS[EMERALD]
    chip = LISTINGS[GARNET].chip._replace(rows=listing.chip.rows)
    document = listing._replace(chip=chip).document("iqm.iqm_capabilities", "1", ["prx", "cz"])
    day = rehearsal.run(EMERALD, weather, 0, options, document)
    assert day.errors.size, day.said
    assert 0 < day.bill <= day.total


@pytest.mark.parametrize("nested", [False, True])
def test_ionqs_sets_are_read_from_their_probabilities(aws, equation_8, nested):
    model, rows = equation_8
    aws.nested = nested
    result = model.run(rows[:20], "ionq", shots=1000, max_cost=2000)
    assert all(task.is_set for task in aws.tasks.values())
    assert (abs(result.values - model.predict(rows[:20])) < 4 * result.stderr).all()


@pytest.mark.parametrize("status", ["ONLINE", "OFFLINE", None])
def test_an_offline_qpu_names_its_sibling_only_if_that_is_online(aws, rehearsal, status):
    aws.devices[IONQ].status, aws.devices[FORTE_1].status = "OFFLINE", status
    if status is None:
        del aws.devices[FORTE_1]
    terms = ("--device", "ionq", "--sample", "2", "--max-cost", "5000")
    for start in (["predict"], ["job", "submit"]):
        failed, _, said = command(*start, *rehearsal.files, *terms)
        assert failed
        assert f"{IONQ} is offline" in said
        assert (f"Forte-1, which is online, with --device {FORTE_1}" in said) == (
            status == "ONLINE"
        )
    assert not aws.bill


def test_a_vendor_that_is_added_to_one_file_is_priced_emulated_and_run(aws, rehearsal, tmp_path):
    package = tmp_path / "braket_evqkan"
    shutil.copytree(Path(braket_evqkan.__file__).parent, package)
    with (package / "devices" / "vendors.py").open("a", encoding="utf-8") as file:
        file.write(NEW_VENDOR)

    def evqkan(*arguments):
        program = [sys.executable, "-m", "braket_evqkan", *map(str, arguments)]
        done = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # Its live chip is not the built-in one.
    live = builtin_document(GARNET)
    aws.devices[ACME] = Device(ACME, "0.002", (1, 9000), set(), {"prx", "cz"}, calibration=live)
    aws.devices[ACME].sets = {"maximumExecutables": 100, "maximumTotalShots": 90_000}
    aws.devices[ACME].set_day("listed")
    work = (*rehearsal.files, "--shots", "1000")
    total = json.loads(evqkan("cost", *work, "--json"))["acme"]["total"]
    for device in (["emulator:acme", "--seed", "0"], ["acme", "--max-cost", total]):
        evqkan("predict", *work, "--device", *device, "-o", rehearsal.output)
        errors, stderr = rehearsal.errors(pd.read_csv(rehearsal.output))
        assert np.mean(abs(errors) < 1.96 * stderr) > 0.9
    assert 0 < aws.bill <= Decimal(total)
