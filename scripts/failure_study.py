"""A chip that fails during a run: what is wasted, marked and bought again, and false alarms.

Models run against the tests' loopback copy of Amazon Braket, where a task runs the moment it is
sent. Nothing reaches AWS. It needs the development dependencies.
"""

import argparse
import logging
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from pages import DOCS, add_write_option, publish, table

from braket_evqkan import EVQKANClassifier, EVQKANError, EVQKANRegressor, estimate_cost
from braket_evqkan.paper.tasks import fitting_task
from braket_evqkan.runs.result import RunResult

# The device, the rows and their shots, and the first task that gives coin flips.
DEATHS = [
    ("ionq", 200, 1000, 1),
    ("ionq", 200, 3000, 5),
    ("rigetti", 2000, 2400, 1),
    ("rigetti", 2000, 2400, 4),
]
SEVENTH = range(0, 108, 7)
# The service's fault, what it does, and for how many circuits.
FAULTS = {
    "Coin flips for one circuit": ("coin_flips", True, 1),
    "Coin flips for two circuits": ("coin_flips", True, 2),
    "Coin flips for six circuits": ("coin_flips", True, 6),
    "Every seventh qubit stuck at 1 for three circuits": ("stuck", dict.fromkeys(SEVENTH, 1), 3),
    "Every seventh qubit stuck at 1 to the end": ("stuck", dict.fromkeys(SEVENTH, 1), 10**6),
    "Every seventh qubit stuck at 0 to the end": ("stuck", dict.fromkeys(SEVENTH, 0), 10**6),
}
# On these days nothing breaks during a run.
STEADY = ("listed", "rough", "dephasing", "flipping", "decay", "coherent", "readout-crosstalk")


def equation8() -> tuple[EVQKANRegressor, Any]:
    x, y, rows, _ = fitting_task("equation8", train_size=200, test_size=2000)
    return EVQKANRegressor().fit(x, y), rows


def deaths(stage: Any, seed: int, runs: int) -> str:
    (model, rows), lines = equation8(), []
    for device, n_rows, shots, death in DEATHS:
        aws, some = stage.open_service(device, "listed", seed), rows[:n_rows]
        estimate = estimate_cost(model, some, device, shots)
        with stage.connected(aws):
            aws.coin_flips = lambda task, _, death=death: task >= death
            first = model.run(some, device, shots, max_cost=estimate.total)
            wasted = float(sum(task.cost for task in [*aws.tasks.values()][death:]))
            aws.coin_flips = lambda *_: False
            second = model.run(some, device, shots, max_cost=estimate.total)
        dollars = (f"${each:,.2f}" for each in (estimate.expected, wasted, aws.bill))
        kept, covered = np.count_nonzero(~first.failed), f"{second.agreement.coverage:.1%}"
        lines.append([f"{device}, {n_rows:,} rows, from task {death + 1}", *dollars, kept, covered])
    header = ["", "`expected`", "wasted", "bill with the resume", "rows kept", "within 95% bars"]
    return table(header, lines)


def passing_faults(stage: Any, seed: int, runs: int) -> str:
    """Each fault begins at a random circuit of the rows, on listed and rough days in turn."""
    (model, rows), lines = equation8(), []
    work = rows[:200], "rigetti", 8000
    total = estimate_cost(model, *work).total
    for name, (fault, effect, length) in FAULTS.items():
        found = []
        for number in range(seed, seed + runs):
            aws = stage.open_service("rigetti", STEADY[number % 2], number)
            start = int(np.random.default_rng(number).integers(80))
            setattr(aws, fault, during(aws, start, length, effect))
            with stage.connected(aws):
                first = last = model.run(*work, max_cost=total)
                setattr(aws, fault, lambda *_: {})
                if first.device_failed:
                    last = model.run(*work, max_cost=2 * total)
            worst = np.nanmax([first.agreement.worst, last.agreement.worst])
            found.append([first.failed.sum(), worst, last.agreement.coverage, float(aws.bill)])
        marked, worst, covered, bill = np.transpose(found)
        figures = f"{worst.max():.1f}", f"{covered.mean():.1%}", f"${bill.mean():.2f}"
        lines.append([name, f"{marked.mean():.0f}", *figures])
    header = ["", "rows marked", "furthest other row", "within 95% bars", "bill with any resume"]
    return table(header, lines)


def during(aws: Any, start: int, length: int, effect: object) -> Callable[[int, int], object]:
    """A fault that has `effect` on `length` circuits, counted from the end of the surveys."""
    number = -1

    def fault(task: int, circuit: int) -> object:
        nonlocal number
        # A survey has fewer than 20 circuits, and the first task of these rows has more.
        number += number >= 0 or len([*aws.tasks.values()][-1].programs) >= 20
        return effect if start <= number < start + length else {}

    return fault


def healthy(stage: Any, seed: int, runs: int) -> str:
    """Small runs of every kind of model, with rows and shots drawn at random."""
    x = np.random.default_rng(seed).random((400, 2))
    wave = np.sin(3 * x[:, 0]) + x[:, 1]
    law, rows = equation8()
    models: list[tuple[Any, Any]] = [
        (law, rows),
        (EVQKANRegressor().fit(x, wave), x),
        (EVQKANRegressor().fit(x, np.exp(3 * wave)), x),
        (EVQKANClassifier().fit(x, wave > 1.2), x),
    ]
    found: dict[str, list[RunResult]] = {"ionq": [], "iqm": [], "rigetti": []}
    for number in range(seed, seed + runs):
        draw = np.random.default_rng(number)
        device = str(draw.choice([*found], p=[0.5, 0.3, 0.2]))
        aws = stage.open_service(device, STEADY[number % len(STEADY)], number)
        model, features = models[number % len(models)]
        some = features[draw.choice(400, int(np.exp(draw.uniform(1, 5.3))), replace=False)]
        shots = int(np.exp(draw.uniform(6, 8 if device == "ionq" else 10)))
        with stage.connected(aws):
            try:
                found[device].append(model.run(some, device, shots, max_cost=10**6))
            except EVQKANError:  # The survey found too few sites.
                continue
    lines = []
    for device, results in found.items():
        covered = np.mean([each.agreement.coverage for each in results])
        thinned = sum("were left out" in str(each.notes) for each in results)
        marked = sum(each.device_failed for each in results)
        alarms = sum(each.agreement.poor for each in results)
        lines.append([device, f"{len(results):,}", thinned, marked, alarms, f"{covered:.1%}"])
    header = ["", "runs", "lost shots", "lost rows", "did not agree", "within 95% bars"]
    return table(header, lines)


STUDIES = {"failures": (deaths, 1), "faults": (passing_faults, 12), "healthy": (healthy, 3000)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"some of {', '.join(STUDIES)} (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, help="for each fault, or of healthy runs in all")
    add_write_option(parser)
    args = parser.parse_args()
    sys.path.insert(0, str(DOCS.parent))
    import_module("conftest")  # It replaces the user's AWS settings with dummy ones.
    servers = import_module("tests.fake_aws.server").Servers()
    stage = import_module("tests.fake_aws.rehearsal").Stage(servers)
    warnings.simplefilter("ignore")
    logging.disable()
    with servers:
        for name in args.studies or STUDIES:
            study, runs = STUDIES[name]
            publish(study(stage, args.seed, args.runs or runs), name, write=args.write)


if __name__ == "__main__":
    main()
