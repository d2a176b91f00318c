"""Draw the circuits that measure a row's outputs, export them as OpenQASM 3, or count their gates.

These are the last round's circuits, with exact features between the layers. Nothing is run or sent.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from braket_evqkan.cli.output import add_json_option, note, print_json, print_table
from braket_evqkan.cli.table_options import DATA_HELP, add_table_options, read_rows, source_file
from braket_evqkan.errors import InputError, require_count
from braket_evqkan.files import check_output, write_atomically
from braket_evqkan.options import SYNTHESES, RunOptions

if TYPE_CHECKING:
    from braket_evqkan.arrays import Array
    from braket_evqkan.model.chain import RowCircuit
    from braket_evqkan.model.model import Model

COMPARED_DEVICES = ("local", "emulator:ionq", "emulator:rigetti")
MAX_DRAWN_GATES = 2_000
_COUNTS = ("circuits", "qubits", "depth", "gates", "two_qubit_gates")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by evqkan fit or save()")
    parser.add_argument(
        "data",
        nargs="?",
        metavar="DATA",
        help=f"{DATA_HELP}; without it, a row in the middle of every feature's scale",
    )
    parser.add_argument(
        "--row",
        type=int,
        metavar="N",
        help="which row of DATA to show, counted from 1 (default: 1)",
    )
    parser.add_argument(
        "--device",
        action="append",
        help="compile the circuits for this device; repeat to compare several, of which the first "
        "is drawn or exported",
    )
    parser.add_argument(
        "--synthesis", choices=("auto", *SYNTHESES), help="show only this form of the circuits"
    )
    parser.add_argument(
        "--no-native",
        dest="native",
        action="store_false",
        help="write plain gates for the provider's compiler, not the device's own",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--table", action="store_true", help="print the gate counts and no drawing"
    )
    instead.add_argument(
        "--qasm", metavar="FOLDER", help="write an OpenQASM 3 file for each circuit; - prints them"
    )
    add_json_option(instead)  # type: ignore[arg-type]
    parser.add_argument(
        "--dialect",
        choices=("braket", "standard"),
        help="the OpenQASM that --qasm writes: Braket's (the default), or the standard gate "
        "library's, which Qiskit loads",
    )
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    from braket_evqkan.devices.profile import find_profile
    from braket_evqkan.estimators.loading import load_evqkan

    if args.dialect and not args.qasm:
        raise InputError("--dialect says how --qasm writes its files. Add --qasm FOLDER.")
    devices = [find_profile(device).name for device in args.device or COMPARED_DEVICES]
    model = load_evqkan(args.model).model_
    x = _features(model, args)
    if not (args.table or args.json):
        shown = devices[0] if args.device else "exact"
        entries = _circuits(model, x, shown, args.synthesis or "auto", args.native)
        if args.qasm:
            return _export(entries, args.qasm, args.dialect, [args.model, source_file(args.data)])
        _draw(entries)
    syntheses = [args.synthesis] if args.synthesis else SYNTHESES
    rows = [_figures(model, x, d, s, args.native) for d in devices for s in syntheses]
    return print_json(rows) if args.json else _tabulate(rows)


def _features(model: "Model", args: argparse.Namespace) -> "Array":
    import numpy as np

    if args.data is None:
        if args.row is not None:
            raise InputError("--row picks a row of a table. Name the table after the model.")
        return np.full((1, model.networks[0].n_features), 0.5)
    table = read_rows(args.data, args, schema=model.schema)
    row = require_count("--row", 1 if args.row is None else args.row, 1, len(table))
    return model.prepare(table).values[row - 1 : row]


def _circuits(
    model: "Model", x: "Array", device: str, synthesis: str, native: bool
) -> "list[RowCircuit]":
    from braket_evqkan.model.predictor import row_circuits
    from braket_evqkan.options import Payment
    from braket_evqkan.runs.setup import DeviceSetup

    options = RunOptions(device, synthesis=synthesis, native=native)
    return row_circuits(model, x, DeviceSetup.resolve(options, Payment()))


def _draw(entries: "list[RowCircuit]") -> None:
    # Unlike Braket's default drawing, ASCII survives any console and any file.
    from braket.circuits.text_diagram_builders.ascii_circuit_diagram import AsciiCircuitDiagram

    gates = sum(entry.circuit.n_gates for entry in entries)
    if gates > MAX_DRAWN_GATES:
        note(f"{gates:,} gates are too many to draw. Export them with --qasm.")
        return
    for number, entry in enumerate(entries, 1):
        print(f"Circuit {number} of {len(entries)}: {entry.caption}")
        print(AsciiCircuitDiagram.build_diagram(entry.circuit.to_braket()[0]), end="\n\n")


def _export(
    entries: "list[RowCircuit]", folder: str, dialect: str | None, inputs: list[str | None]
) -> None:
    from braket_evqkan.circuits.batch import CircuitBatch, standard_qasm

    write = standard_qasm if dialect == "standard" else CircuitBatch.to_openqasm
    programs = [f"{write(entry.circuit)[0]}\n// {entry.caption}\n" for entry in entries]
    if folder == "-":
        print("\n".join(programs), end="")
        return
    paths = [Path(folder, f"circuit-{k + 1}.qasm") for k in range(len(programs))]
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file. --qasm takes a folder, or - for standard output.")
    if stale := sorted(set(Path(folder).glob("circuit-*.qasm")).difference(paths)):
        raise InputError(
            f"{stale[0]} is from another export and would pass for one of these circuits. "
            "Remove it, or choose another folder."
        )
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        check_output(path, inputs)
    for path, program in zip(paths, programs, strict=True):
        write_atomically(path, program)
    note(f"Wrote {len(paths)} OpenQASM file(s) to {folder}.")


def _figures(
    model: "Model", x: "Array", device: str, synthesis: str, native: bool
) -> dict[str, Any]:
    """Counts for the largest of a row's circuits, and the reason if the device would refuse it."""
    from braket_evqkan.devices.check import check_circuits
    from braket_evqkan.devices.profile import find_profile
    from braket_evqkan.devices.routing import estimated_fidelity

    profile = find_profile(device)
    figures: dict[str, Any] = {"device": device, "synthesis": synthesis}
    figures |= dict.fromkeys([*_COUNTS, "acceptance", "fidelity", "refused"])
    try:
        entries = _circuits(model, x, device, synthesis, native)
        batch = max((entry.circuit for entry in entries), key=lambda circuit: circuit.n_gates)
        counts = (len(entries), len(batch.qubits), batch.depth, batch.n_gates)
        figures |= zip(_COUNTS, (*counts, batch.n_two_qubit_gates), strict=True)
        figures["acceptance"] = min(entry.acceptance for entry in entries)
        if not profile.noisy:
            figures["fidelity"] = 1.0
        elif batch.verbatim and profile.chip:
            figures["fidelity"] = estimated_fidelity(
                batch.gates, batch.measured_qubits, profile.chip
            )
        check_circuits(batch, None, profile)
    except InputError as error:
        figures["refused"] = str(error)
    return figures


def _tabulate(rows: list[dict[str, Any]]) -> None:
    def cell(value: Any) -> object:
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else value

    columns = [name for name in rows[0] if name != "refused"]
    header = [name.replace("two_qubit_", "two-qubit ") for name in columns]
    print_table(header, ([cell(row[name]) for name in columns] for row in rows))
    for row in rows:
        if row["refused"]:
            note(f"{row['synthesis']} on {row['device']}: {row['refused']}")
    note(
        "Counts are for the largest circuit. Acceptance is without noise. Fidelity estimates the "
        "chance that no gate or readout fails, from the profile's calibration."
    )
