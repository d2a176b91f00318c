"""All that sets one maker's devices apart from another's. A new maker is one more of `VENDORS`.

Prices, limits and windows are those of October 2026, and errors those of May's calibrations.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np

from braket_evqkan.circuits.gates import Angle, Gate, rotation
from braket_evqkan.circuits.rewrite import always_equals
from braket_evqkan.devices.listing import COMMON_GATES, Ions, Lattice, Listing
from braket_evqkan.devices.native import QUARTER, NativeWriter

RETIRED = ("ionq/Harmony", "ionq/Aria-1", "rigetti/Aspen-", "rigetti/Ankaa-", "amazon/tn1")
NOT_GATE_BASED = ("quera", "xanadu", "d-wave")


@dataclass(frozen=True, eq=False)
class Vendor:
    """A maker of devices. The defaults suit one of which nothing is known.

    Attributes:
        devices: Its usual one first.
        writer: Writes its native gates. Without one, its own compiler gets plain gates.
        pulses: The angle and the phase of each native gate that is a pulse, given its angles.
        fixed_angles: The only angles that some native gates take, with either sign, by name.
        measures_every_qubit: Whether a circuit must measure qubits 0, 1, 2, … with no gap.
        max_gates: In a circuit. AWS's quotas give this and the next, and no document does.
        debias_shots: The fewest for a debiased circuit, on demand and in a reservation.
        parameters: The class of a task's device parameters, within `braket.device_schema`.
        disables_rewiring: Whether those must ask that a verbatim circuit keep its qubits.
        schema_version: That of its capability documents.
        seconds_per_shot: The least that a job's runtime assumes, since AWS publishes no figure.
        rough_markup: What each coupler of a site adds to a run's shots on a rough day, as a share.
    """

    title: str = ""
    devices: Sequence[Listing] = ()
    writer: type[NativeWriter] | None = None
    pulses: Mapping[str, Callable[..., tuple[Angle, Angle]]] = field(default_factory=dict)
    fixed_angles: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    measures_every_qubit: bool = False
    max_gates: int | None = None
    max_gates_reserved: int | None = None
    debias_shots: tuple[int, int] | None = None
    parameters: str = "simulators:GateModelSimulatorDeviceParameters"
    disables_rewiring: bool = False
    schema_version: str = "1"
    seconds_per_shot: float = 0.0
    rough_markup: float = 0.55

    @property
    def usual_qpu(self) -> Listing | None:
        return next((one for one in self.devices if one.is_qpu), None)

    @property
    def shot_price(self) -> Decimal:
        """Dollars for a shot on its usual QPU, by which a run's circuits are laid out."""
        return Decimal(self.usual_qpu.rate if self.usual_qpu else "0.000425")

    @property
    def emulator(self) -> str | None:
        """The name of the emulator of its usual QPU."""
        return next((f"emulator:{one.name}" for one in self.devices if one.name and one.chip), None)


class IonQWriter(NativeWriter):
    gate_set = frozenset({"gpi", "gpi2", "zz"})

    def drive(self, qubit: int, angle: Angle) -> None:
        name = "gpi" if always_equals(angle, np.pi) else "gpi2"
        phase = np.pi * always_equals(angle, -QUARTER) - self.frames[qubit]
        self.emit(*(Gate(name, (qubit,), ((phase + half) % (2 * np.pi),)) for half in (0, np.pi)))

    def entangle(self, first: int, second: int) -> None:
        self.gates.append(Gate("zz", (first, second), (QUARTER,)))
        self.shift(first, -QUARTER)
        self.shift(second, -QUARTER)


_IONS = Ions(36, one_qubit=0.9999, two_qubit=0.9925, readout=0.9955, gate_seconds=(63e-6, 650e-6))
_FORTE_ENTERPRISE = Listing(
    "arn:aws:braket:us-east-1::device/qpu/ionq/Forte-Enterprise-1",
    name="ionq",
    rate="0.08",
    reserved_hour=7_000,
    qubits=36,
    shots=(100, 5_000),
    set_shots=(100, 100_000),
    windows=[
        ("Everyday", "14:00", "08:00"),
        ("Monday Tuesday Wednesday Friday Weekend", "08:00", "14:00"),
    ],
    gates=COMMON_GATES,
    chip=_IONS,
)
_FORTE = _FORTE_ENTERPRISE._replace(
    arn="arn:aws:braket:us-east-1::device/qpu/ionq/Forte-1",
    name=None,
    windows=[
        ("Everyday", "20:00", "14:00"),
        ("Monday Tuesday Thursday Friday Weekend", "14:00", "18:00"),
        ("Monday Tuesday Thursday Friday Weekend", "18:30", "20:00"),
    ],
    chip=_IONS._replace(gate_seconds=(130e-6, 970e-6)),
)
_IONQ = Vendor(
    "IonQ",
    devices=(_FORTE_ENTERPRISE, _FORTE),
    writer=IonQWriter,
    pulses={"gpi": lambda phase: (np.pi, phase), "gpi2": lambda phase: (QUARTER, phase)},
    measures_every_qubit=True,
    max_gates=2_000,
    max_gates_reserved=5_000,
    debias_shots=(2_500, 500),
    parameters="ionq:IonqDeviceParameters",
    seconds_per_shot=0.01,
    rough_markup=0.15,
)


class RigettiWriter(NativeWriter):
    gate_set = frozenset({"rx", "rz", "cz"})

    def drive(self, qubit: int, angle: Angle) -> None:
        frame = self.frames[qubit]
        if always_equals(angle, np.pi):
            self.frames[qubit] = -frame
        elif always_equals(frame, np.pi):
            angle = -angle
        elif not always_equals(frame, 0.0):
            self.emit(rotation("z", qubit, frame), rotation("z", qubit, -frame))
            self.frames[qubit] = 0.0
        self.emit(rotation("x", qubit, angle), rotation("x", qubit, -angle))


_CEPHEUS = Listing(
    "arn:aws:braket:us-west-1::device/qpu/rigetti/Cepheus-1-108Q",
    name="rigetti",
    rate="0.000425",
    reserved_hour=4_100,
    qubits=107,
    shots=(10, 50_000),
    set_shots=(1, 200_000),
    windows=[("Everyday", "04:00", "14:00"), ("Everyday", "16:00", "02:00")],
    chip=Lattice(
        rows=[(0, 9)] * 12,
        absent=(8,),
        alone=(0.00048, 0.00083, 0.0011, 0.0015, 0.0021, 0.0033, 0.0043, 0.0078, 0.046),
        together=(0.00069, 0.0018, 0.0025, 0.0032, 0.0046, 0.0065, 0.0092, 0.021, 0.032),
        readout=(0.014, 0.022, 0.03, 0.041, 0.054, 0.072, 0.082, 0.15, 0.24),
        cz=(0.0038, 0.0061, 0.0073, 0.011, 0.019, 0.03, 0.049, 0.092, 0.13),
        seed=5,
        dead_qubits=4,
        dead_couplers=25,
    ),
)
_RIGETTI = Vendor(
    "Rigetti",
    devices=(_CEPHEUS,),
    writer=RigettiWriter,
    pulses={"rx": lambda angle: (angle, 0.0)},
    fixed_angles={"rx": {"±π/2": QUARTER, "±π": np.pi}},
    parameters="rigetti:RigettiDeviceParameters",
    disables_rewiring=True,
    schema_version="2",
    seconds_per_shot=0.0005,
)


class PhasedRxWriter(NativeWriter):
    """A `prx` may have any angle, but gets only quarter and half turns, with the data in its phase.

    A pulse that turns too far would otherwise scale the data, a bias that no control shows.
    """

    gate_set = frozenset({"prx", "cz"})

    def drive(self, qubit: int, angle: Angle) -> None:
        self.emit(*(Gate("prx", (qubit,), (a, -self.frames[qubit])) for a in (angle, -angle)))


_GARNET = Listing(
    "arn:aws:braket:eu-north-1::device/qpu/iqm/Garnet",
    name="iqm",
    rate="0.00145",
    reserved_hour=3_000,
    qubits=20,
    shots=(1, 20_000),
    set_shots=(1, 200_000),
    windows=[
        ("Weekdays", "00:00", "01:30"),
        ("Weekdays", "03:15", "15:30"),
        ("Weekdays", "17:15", "00:00"),
    ],
    chip=Lattice(
        rows=[(1, 2), (0, 5), (0, 5), (0, 5), (1, 3)],
        first_qubit=1,
        together=(0.00037, 0.00048, 0.00055, 0.00069, 0.0014, 0.0033, 0.0039, 0.0054, 0.0057),
        readout=(0.0098, 0.011, 0.015, 0.019, 0.024, 0.027, 0.034, 0.054, 0.077),
        cz=(0.0022, 0.003, 0.0035, 0.0041, 0.0076, 0.012, 0.015, 0.02, 0.02),
        seed=0,
    ),
)
_EMERALD = _GARNET._replace(
    arn="arn:aws:braket:eu-north-1::device/qpu/iqm/Emerald",
    name=None,
    rate="0.0016",
    reserved_hour=4_000,
    qubits=54,
    windows=[("Weekdays", "00:00", "03:30"), ("Weekdays", "07:20", "00:00")],
    # Not its calibration: twice Garnet's errors and many dead parts, so that a quote errs high.
    chip=Lattice(
        rows=[(4, 2), (2, 5), (1, 7), (0, 8), (0, 9), (1, 8), (1, 7), (2, 5), (3, 3)],
        first_qubit=1,
        together=(0.00074, 0.00096, 0.0011, 0.0014, 0.0028, 0.0066, 0.0078, 0.011, 0.011),
        readout=(0.02, 0.022, 0.03, 0.038, 0.048, 0.054, 0.068, 0.11, 0.15),
        cz=(0.0044, 0.006, 0.007, 0.0082, 0.015, 0.024, 0.03, 0.04, 0.04),
        seed=0,
        dead_qubits=6,
        dead_couplers=24,
    ),
)
_IQM = Vendor(
    "IQM",
    devices=(_GARNET, _EMERALD),
    writer=PhasedRxWriter,
    pulses={"prx": lambda angle, phase: (angle, phase)},
    parameters="iqm:IqmDeviceParameters",
    seconds_per_shot=0.0005,
)

_IBEX = Listing(
    "arn:aws:braket:eu-north-1::device/qpu/aqt/Ibex-Q1",
    rate="0.0235",
    reserved_hour=4_800,
    qubits=12,
    shots=(1, 2_000),
    set_shots=(1, 10_000),
    windows=[("Monday", "11:00", "15:00"), ("Tuesday Wednesday Friday", "08:00", "15:00")],
    gates=COMMON_GATES,
)
_AQT = Vendor("AQT", devices=(_IBEX,), seconds_per_shot=0.01, rough_markup=0.1)

_SIMULATORS = "arn:aws:braket:::device/quantum-simulator/amazon"
_SV1 = Listing(f"{_SIMULATORS}/sv1", name="sv1", rate="0.075", qubits=34, shots=(1, 50_000))
_DM1 = _SV1._replace(arn=f"{_SIMULATORS}/dm1", name="dm1", qubits=17)
_AMAZON = Vendor("Amazon", devices=(_SV1, _DM1))

# By their names in an ARN.
VENDORS = {"ionq": _IONQ, "rigetti": _RIGETTI, "iqm": _IQM, "aqt": _AQT, "amazon": _AMAZON}
