"""The paper's quantum rivals, each on 4 qubits and trained by COBYLA on equation 7."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from braket_evqkan.arrays import Array
from braket_evqkan.cost.money import Amount
from braket_evqkan.cost.payment import Payment
from braket_evqkan.devices.compiler import compile_circuits
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.errors import require_count
from braket_evqkan.files import PathLike
from braket_evqkan.paper.rivals.ansatz import (
    CANONICAL_LAYER,
    ROTATION_POOL,
    Ansatz,
    Reuploading,
    SplineRotations,
)
from braket_evqkan.paper.rivals.base import Rival
from braket_evqkan.paper.rivals.shots import RivalPlan, RivalResult, build_circuits
from braket_evqkan.paper.rivals.simulation import N_QUBITS, AnsatzGate
from braket_evqkan.runs.options import DEFAULT_SHOTS, RunOptions, pick
from braket_evqkan.runs.schedule import DeviceSetup
from braket_evqkan.training.cobyla import minimize_cobyla
from braket_evqkan.training.losses import AbsoluteError

if TYPE_CHECKING:
    from braket.circuits import Circuit

MAX_LAYERS = 24
MAX_EPOCHS = 200
MAX_CIRCUIT_ROWS = 20_000
# A rotation that commutes with all that follows it changes the loss by rounding alone.
_LEAST_GAIN = 1e-9


class QuantumRival(Rival):
    """After `fit`, `ansatz_.stages` lists the gates."""

    n_layers: int
    ansatz_: Ansatz
    _max_features = N_QUBITS

    def run(
        self,
        X: Any,
        device: str = "local",
        shots: int = DEFAULT_SHOTS,
        *,
        seed: int | None = None,
        max_cost: Amount | None = None,
        budget: Amount | None = None,
        prices: Mapping[str, Amount] | None = None,
        tags: Mapping[str, str] | None = None,
        debias: bool = Payment.debias,
        reservation_arn: str | None = None,
        resume: bool | str = Payment.resume,
        poll_timeout: float = Payment.poll_timeout,
        s3_folder: str | None = None,
        ledger: PathLike | None = None,
    ) -> RivalResult:
        """Predict from `shots` shots a row and round, on any device that EVQKAN runs on.

        A VQKAN takes one round a layer. On a noisy device each round has two more circuits, which
        correct the readout.

        Args:
            X: The rows.
            device, shots, seed, max_cost, budget, prices, tags, debias, reservation_arn, resume,
                poll_timeout, s3_folder, ledger: As for `EVQKANRegressor.run`.
        """
        payment = pick(Payment, locals())
        options = RunOptions("local" if device == "exact" else device, shots, seed=seed)
        setup, x = DeviceSetup.resolve(options, payment), self._circuit_inputs(X)
        return RivalPlan(setup, self.ansatz_, self.params_, x).carry_out(payment)

    def circuits(self, X: Any, device: str = "local") -> list["Circuit"]:
        """Each row's last circuit as `device` would get it, with exact features between layers."""
        x = self._circuit_inputs(X)
        _, features = self.ansatz_.simulate(self.params_, x)
        batch = build_circuits(self.ansatz_, self.params_, features)
        return compile_circuits(batch, find_profile(device)).to_braket()

    def _circuit_inputs(self, X: Any) -> Array:
        x = self._inputs(X)
        require_count("The number of rows to make circuits for", len(x), 1, MAX_CIRCUIT_ROWS)
        return x

    def _outputs(self, params: Array, x: Array) -> Array:
        return self.ansatz_.outputs(params, x)

    def _depth(self) -> int:
        return require_count("n_layers", self.n_layers, 1, MAX_LAYERS)


class QNN(QuantumRival):
    """Each layer is Ry, a CZ ladder, `Rx(2x)`, Ry and a CZ ladder, from random angles."""

    def __init__(self, n_layers: int = 3, *, max_iter: int = 1000, random_state: int | None = 0):
        self.n_layers = n_layers
        self.max_iter = max_iter
        self.random_state = random_state

    def _train(self, x: Array, y: Array) -> tuple[Array, list[float]]:
        self.ansatz_ = Reuploading(self._depth())
        generator = np.random.default_rng(self.random_state)
        start = generator.uniform(0, 2 * np.pi, self.n_layers * 2 * N_QUBITS)
        return minimize_cobyla(_loss(self.ansatz_, x, y), start, self.max_iter)


class VQKAN(QuantumRival):
    """Each layer turns every qubit about Y and every pair about ZY, by learned spline angles."""

    def __init__(self, n_layers: int = 3, *, max_iter: int = 1000):
        self.n_layers = n_layers
        self.max_iter = max_iter

    def _train(self, x: Array, y: Array) -> tuple[Array, list[float]]:
        self.ansatz_ = ansatz = SplineRotations((CANONICAL_LAYER,) * self._depth())
        start = np.zeros(ansatz.first_param(self.n_layers))
        return minimize_cobyla(_loss(ansatz, x, y), start, self.max_iter)


class AdaptiveVQKAN(QuantumRival):
    """A VQKAN whose layers start as one X rotation of qubit 0, and grow between epochs.

    An epoch has up to `max_iter` trials. Before the next, the one- or two-qubit Pauli rotation
    that lowers the loss most, if any does, joins the end of a layer. `history_` leaves that
    search out.
    """

    def __init__(self, n_layers: int = 3, *, n_epochs: int = 15, max_iter: int = 1000):
        self.n_layers = n_layers
        self.n_epochs = n_epochs
        self.max_iter = max_iter

    def _train(self, x: Array, y: Array) -> tuple[Array, list[float]]:
        require_count("n_epochs", self.n_epochs, 1, MAX_EPOCHS)
        ansatz = SplineRotations(((AnsatzGate("X", (0,)),),) * self._depth())
        start = np.zeros(ansatz.first_param(self.n_layers))
        params, losses = minimize_cobyla(_loss(ansatz, x, y), start, self.max_iter)
        for _ in range(self.n_epochs - 1):
            ansatz, params = _grow(ansatz, params, x, y)
            if np.array_equal(params, start):
                break  # Every further epoch would repeat the last one exactly.
            start = params
            params, more = minimize_cobyla(_loss(ansatz, x, y), start, self.max_iter)
            losses += more
        self.ansatz_ = ansatz
        return params, losses


def _grow(
    ansatz: SplineRotations, params: Array, x: Array, y: Array
) -> tuple[SplineRotations, Array]:
    best, lowest = (ansatz, params), _loss(ansatz, x, y)(params)
    for layer in range(len(ansatz.layers)):
        for gate in ROTATION_POOL:
            longer, padded = ansatz.grown(params, layer, gate)
            loss = _loss(longer, x, y)(padded)
            if loss < lowest - _LEAST_GAIN:
                best, lowest = (longer, padded), loss
    return best


def _loss(ansatz: Ansatz, x: Array, y: Array) -> Callable[[Array], float]:
    weights = AbsoluteError.ranked(y).weights
    return lambda params: float(weights @ np.abs(ansatz.outputs(params, x) - y))
