"""Total what the paid runs in the ledger have cost, by run and by device, or set a budget."""

import argparse
from typing import Any

from braket_evqkan.cli.output import add_json_option, note, print_json, print_table

_SUMS = ("tasks", "shots", "cost", "unconfirmed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set-budget",
        metavar="USD",
        help="from now on, refuse work that would take the total above this; 'none' lifts it",
    )
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from braket_evqkan.cost.ledger import Ledger
    from braket_evqkan.cost.money import ZERO, dollars

    ledger = Ledger()
    if args.set_budget is not None:
        ledger.budget = None if args.set_budget.lower() == "none" else args.set_budget
    runs = [log.summary() for log in ledger.runs()]
    by_device: dict[str, list[dict[str, Any]]] = {}
    for summary in runs:
        by_device.setdefault(summary["device"], []).append(summary)
    devices = {
        device: {name: sum(summary[name] for summary in summaries) for name in _SUMS}
        for device, summaries in by_device.items()
    }
    total, budget = sum((summary["cost"] for summary in runs), ZERO), ledger.budget
    if args.json:
        print_json({"total": total, "budget": budget, "devices": devices, "runs": runs})
        return

    def cells(of: dict[str, Any]) -> list[str]:
        return [f"{of['tasks']:,}", f"{of['shots']:,}", *(dollars(of[n]) for n in _SUMS[2:])]

    if runs:
        print_table(["run", "device", *_SUMS], ([s["run"], s["device"], *cells(s)] for s in runs))
        print()
        print_table(["device", *_SUMS], ([name, *cells(of)] for name, of in devices.items()))
        print()
    left = "" if budget is None else f" of a budget of {dollars(budget)}"
    print(f"Total: {dollars(total)}{left}")
    note(
        f"From the ledger in {ledger.home}, not from AWS's bill. The cost includes the unconfirmed "
        "part: tasks that are queued, failed or ran in part, and the rest of a Hybrid Job's cap "
        "until `evqkan job status` has seen it end."
    )
