"""Read and run OpenQASM. Braket's parser is too slow for thousands of circuits; a test compares."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from braket.circuits.translations import BRAKET_GATES

from tests.fake_aws.rules import require

_QUBIT = r"(?:\$\d+|q\[\d+\])"
_GATE = re.compile(rf"(\w+)(?:\(([^)]*)\))? ({_QUBIT}(?:, {_QUBIT})*);")
_MEASURE = re.compile(rf"b\[\d+\] = measure ({_QUBIT});")
_FRAME = re.compile(
    r"OPENQASM 3\.0;|bit\[\d+\] b;|qubit\[\d+\] q;|#pragma braket verbatim|box\{|\}"
)


@dataclass
class ParsedCircuit:
    gates: list
    measured: list
    verbatim: bool

    @cached_property
    def qubits(self):
        return sorted({*self.measured, *(q for _, _, qubits in self.gates for q in qubits)})

    @cached_property
    def probabilities(self):
        """With one axis for each measured qubit, in ascending order, as devices report them."""
        order = list(self.qubits)
        state = np.zeros((2,) * len(order), complex)
        state.flat[0] = 1
        for name, angles, qubits in self.gates:
            ahead = [*qubits, *(q for q in order if q not in qubits)]
            flat = state.transpose([order.index(q) for q in ahead]).reshape(2 ** len(qubits), -1)
            state, order = (_matrix(name, angles) @ flat).reshape(state.shape), ahead
        weights = abs(state.transpose(np.argsort(order))) ** 2
        unread = tuple(k for k, qubit in enumerate(self.qubits) if qubit not in self.measured)
        return weights.sum(axis=unread) / weights.sum()

    def sample(self, shots, readout_error, generator):
        """Return the shots of each outcome, by its number."""
        weights = self.probabilities
        for axis in range(weights.ndim) if readout_error else ():
            weights = (1 - readout_error) * weights + readout_error * np.flip(weights, axis)
        return generator.multinomial(shots, weights.ravel())


@lru_cache(maxsize=1024)
def parse(source):
    lines = [line for line in map(_statement, source.splitlines()) if line]
    measured = [qubits[0] for name, _, qubits in lines if name == "measure"]
    require(measured, "The program measures nothing")
    gates = [line for line in lines if line[0] != "measure"]
    return ParsedCircuit(gates, measured, "#pragma braket verbatim" in source)


@lru_cache(maxsize=8192)
def _statement(line):
    if _FRAME.fullmatch(line):
        return None
    if measure := _MEASURE.fullmatch(line):
        return "measure", (), _numbers(measure[1])
    gate = _GATE.fullmatch(line)
    require(gate, f"Unsupported statement {line!r}")
    angles = tuple(map(float, gate[2].split(","))) if gate[2] else ()
    require(np.isfinite(angles).all(), f"Bad angle in {line!r}")
    return gate[1], angles, _numbers(gate[3])


def _numbers(text):
    return tuple(map(int, re.findall(r"\d+", text)))


@lru_cache(maxsize=8192)
def _matrix(name, angles):
    return BRAKET_GATES[name](*angles).to_matrix()
