"""Error against shots and against synthesis, raw and mitigated, on emulated IonQ and Rigetti.

Default models learn the paper's equation 8 from 200 points. A figure is the sum of absolute errors
over 50 test points on the scale of -1 to 1, averaged over the seeds.
"""

import argparse
import logging
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pages import add_write_option, publish, table
from sklearn.exceptions import ConvergenceWarning

from braket_evqkan import EVQKANRegressor
from braket_evqkan.devices.profile import find_profile
from braket_evqkan.paper.attempts import LABELS, build_model
from braket_evqkan.paper.tasks import fitting_task

SHOTS = (400, 1000, 4000, 16_000, 64_000)
STUDY_SHOTS = 4000
MITIGATIONS: dict[str, dict[str, Any]] = {
    "raw": {"readout_correction": False},
    "default": {},
    "+ extrapolation": {"extrapolation": True},
    "+ 8 reference rows": {"reference_rows": 8},
}
BASELINES = ("constant", "linear", "gp")


class Study:
    def __init__(self, seeds: int) -> None:
        self.tasks = [fitting_task("equation8", seed=seed, train_size=200) for seed in range(seeds)]
        self.models = [EVQKANRegressor().fit(x, y) for x, y, _, _ in self.tasks]

    def errors(self, predictions: Iterable[Any]) -> list[float]:
        pairs = zip(predictions, self.tasks, strict=True)
        return [float(np.abs(values - task[3]).sum()) for values, task in pairs]

    def run(self, **options: Any) -> list[float]:
        return self.errors(
            model.run(task[2], seed=seed, **options).values
            for seed, (model, task) in enumerate(zip(self.models, self.tasks, strict=True))
        )

    def mean(self, **options: Any) -> str:
        return f"{np.mean(self.run(**options)):.2f}"

    def two_qubit_gates(self, device: str, synthesis: str) -> int:
        circuit = self.models[0].circuits(self.tasks[0][2][0], device, synthesis=synthesis)[0]
        return sum(len(step.target) == 2 for step in circuit.instructions)


def report(study: Study, devices: dict[str, str]) -> Iterator[str]:
    lines = [("The model, exact", study.run())]
    lines += [
        (
            f"{name} of {find_profile(device).calibration_date}, {STUDY_SHOTS:,} shots, defaults",
            study.run(device=device, shots=STUDY_SHOTS),
        )
        for name, device in devices.items()
    ]
    for method in BASELINES:
        model = build_model(
            method, classify=False, seed=0, n_layers=1, max_iter=1, growing_grid=False
        )
        predictions = (model.fit(x, y).predict(test) for x, y, test, _ in study.tasks)
        lines.append((LABELS[method], study.errors(predictions)))
    yield table(
        ["", f"mean of {len(study.tasks)} seeds", "worst seed"],
        [[name, f"{np.mean(errors):.2f}", f"{max(errors):.2f}"] for name, errors in lines],
    )

    yield "### Against shots\n"
    columns: dict[str, dict[str, Any]] = {"no device noise": {}}
    for name, device in devices.items():
        columns[f"{name}, raw"] = {"device": device, "readout_correction": False}
        columns[f"{name}, corrected"] = {"device": device}
    yield table(
        ["shots a row", *columns],
        [[f"{n:,}", *(study.mean(shots=n, **c) for c in columns.values())] for n in SHOTS],
    )

    yield f"### Against synthesis, at {STUDY_SHOTS:,} shots on one site\n"
    yield table(
        ["", "two-qubit gates", *MITIGATIONS],
        [
            [
                f"{name}, `{synthesis}`",
                study.two_qubit_gates(device, synthesis),
                *(
                    study.mean(
                        device=device, shots=STUDY_SHOTS, synthesis=synthesis, copies=1, **options
                    )
                    for options in MITIGATIONS.values()
                ),
            ]
            for name, device in devices.items()
            for synthesis in ("split", "compact", "toffoli")
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("ionq", "rigetti"):
        explanation = "a capability document, in place of the built-in profile"
        parser.add_argument(f"--{name}", default=name, metavar="FILE", help=explanation)
    parser.add_argument("--seeds", type=int, default=5)
    add_write_option(parser)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore", ConvergenceWarning)  # The Gaussian process finds no noise.
    devices = {"IonQ": f"emulator:{args.ionq}", "Rigetti": f"emulator:{args.rigetti}"}
    text = "\n".join(report(Study(args.seeds), devices))
    publish(text, "noise.md", "noise_study.py", write=args.write)


if __name__ == "__main__":
    main()
