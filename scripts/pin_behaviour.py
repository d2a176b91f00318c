"""Print what running and paying do, so that two versions of the package can be compared by diff.

    python scripts/pin_behaviour.py > new.txt
    PYTHONPATH=OTHER_CHECKOUT python scripts/pin_behaviour.py > old.txt

It has the signatures, flags, estimates, seeded emulator results, and what the tests' loopback copy
of Amazon Braket is sent. The models are stored ones. It needs the development dependencies.
"""

import inspect
import re
import sys
from argparse import ArgumentParser, _SubParsersAction
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
from pages import DOCS

import braket_evqkan
from braket_evqkan import EVQKANError, EVQKANRegressor, estimate_cost, jobs, load
from braket_evqkan.cli.main import build_parser
from braket_evqkan.cost.ledger import Ledger

X = np.random.default_rng(0).uniform(0.1, 0.9, (12, 1))
RUNS: list[dict[str, Any]] = [
    {"shots": 400},
    {"precision": 0.03},
    {"shots": 400, "native": False},
    {"shots": 400, "copies": 2, "extrapolation": True, "reference_rows": 4},
    {"shots": 400, "synthesis": "compact", "readout_correction": False, "sample": 5},
]
TUNINGS: list[dict[str, Any]] = [
    {"shots": 400, "steps": 2, "batch_size": 2, "check_rows": 2, "optimizer": optimizer}
    for optimizer in ("gauss-newton", "spsa")
]


def digest(text: object) -> str:
    return sha256(str(text).encode()).hexdigest()[:12]


def signatures() -> Iterator[str]:
    public = [getattr(module, name) for module in (braket_evqkan, jobs) for name in module.__all__]
    for kind in [each for each in public if inspect.isclass(each)]:
        public += [value for name, value in inspect.getmembers(kind) if not name.startswith("_")]
    for function in filter(inspect.isfunction, public):
        for place, each in enumerate(inspect.signature(function).parameters.values()):
            where = "*" if each.kind is each.KEYWORD_ONLY else place
            yield f"{function.__qualname__} {where} {each.name}={each.default!r}"


def flags(parser: ArgumentParser) -> Iterator[str]:
    yield " ".join([parser.prog, *sorted(parser._option_string_actions)])
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for command in action.choices.values():
                yield from flags(command)


def sized_price(device: str, rows: int, keywords: dict[str, Any]) -> str:
    return digest(estimate_cost(None, rows, device, **keywords).to_json())


def model(n_layers: int) -> Any:
    if n_layers == 1:
        return load(DOCS.parent / "tests" / "cost" / "format_2" / "model.json")
    return EVQKANRegressor(n_layers=n_layers, n_splines=4).untrained(X, X[:, 0])


def price(n_layers: int, device: str, keywords: dict[str, Any]) -> str:
    estimate = estimate_cost(model(n_layers), X, device, **keywords)
    return f"{estimate.expected} {estimate.total} {digest(estimate.to_json())}"


def outcome(n_layers: int, device: str, keywords: dict[str, Any]) -> str:
    if "optimizer" in keywords:
        tuning = model(n_layers).tune(X, X[:, 0], device, seed=1, **keywords).tuning_
        return digest([tuning.params.round(8).tolist(), tuning.notes])
    result = model(n_layers).run(X, device, seed=1, **keywords)
    return digest([result.to_frame().round(8).to_csv(), result.notes])


def job_request(n_layers: int, device: str, keywords: dict[str, Any]) -> str:
    describe: Callable[..., jobs.JobSpec] = jobs.prediction_job
    if "optimizer" in keywords:
        describe = partial(jobs.training_job, y=X[:, 0])
    return digest(describe(model(n_layers), X, device=device, **keywords).preview().to_json())


def attempt(action: Callable[..., str], *arguments: object) -> str:
    try:
        return action(*arguments)
    except EVQKANError as error:
        return re.sub(r"\d{8}-\d{6}-[0-9a-f]{8}", "RUN", repr(error))


def main() -> None:
    sys.path.append(str(DOCS.parent))
    import_module("conftest")  # It replaces the user's AWS settings with dummy ones.
    servers = import_module("tests.fake_aws.server").Servers()
    stage = import_module("tests.fake_aws.rehearsal").Stage(servers)
    print(*sorted(set(signatures())), *flags(build_parser()), sep="\n")
    others = [{"paper_protocol": True}, {"job": True, "n_layers": 3}]
    for case in product(
        ("rigetti", "ionq", "iqm", "aqt", "sv1"), (50, 10**6), RUNS + TUNINGS + others
    ):
        print(*case, attempt(sized_price, *case))
    with servers:
        for layers, device, keywords in product((1, 2), ("rigetti", "ionq"), RUNS + TUNINGS):
            print(layers, device, keywords)
            for free in ("exact", f"emulator:{device}"):
                print(" ", free, attempt(outcome, layers, free, keywords))
            print("  estimate", attempt(price, layers, device, keywords))
            print("  job", attempt(job_request, layers, device, keywords))
            with stage.connected(aws := stage.open_service(device, "rough", 1)):
                print("  paid", attempt(outcome, layers, device, keywords | {"max_cost": 10**5}))
                print("  identity", *(run.identity for run in Ledger().summaries()))
            for token, task in aws.tokens.items():
                print("  task", token.partition("_")[2], digest(task.request["action"]))
            print("  bill", aws.bill)


if __name__ == "__main__":
    main()
