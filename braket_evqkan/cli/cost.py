"""Price predicting or training on several devices, or see what a budget buys, offline."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from braket_evqkan.cli.options import (
    MEASURING,
    PAYING,
    PRICING,
    TRAINING,
    add_flags,
    read_examples,
    typed_options,
)
from braket_evqkan.cli.output import add_json_option, note, print_json, print_table
from braket_evqkan.cli.table_options import DATA_HELP, add_table_options, read_rows
from braket_evqkan.errors import InputError

if TYPE_CHECKING:
    from braket_evqkan.cost.estimate import CostEstimate
    from braket_evqkan.estimators.costing import BudgetPlan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?", help="a model file, or give sizes")
    parser.add_argument("data", metavar="DATA", nargs="?", help=DATA_HELP)
    parser.add_argument("--rows", type=int, metavar="N", help="the number of rows, without DATA")
    parser.add_argument(
        "--device",
        dest="devices",
        action="append",
        metavar="DEVICE",
        help="a name or ARN (repeat for several; default: every paid device with a short name)",
    )
    parser.add_argument(
        "--from-scratch", action="store_true", help="price training MODEL anew, as in evqkan tune"
    )
    parser.add_argument(
        "--paper-protocol", action="store_true", help="price the paper's experiment, with no MODEL"
    )
    add_json_option(parser)
    sizes = parser.add_argument_group("sizes, without MODEL")
    for name, default in (("qubits", 3), ("layers", 1), ("features", 4), ("outputs", 1)):
        sizes.add_argument(
            f"--{name}",
            dest=f"n_{name}",
            type=int,
            metavar="N",
            help=f"the model's number of {name} (default: {default})",
        )
    sizes.add_argument("--preset", choices=("default", "paper"), help="the model's preset")
    sizes.add_argument(
        "--task",
        choices=("regression", "classification"),
        help="the model's task (default: regression)",
    )
    sizes.add_argument(
        "--acceptance",
        type=float,
        metavar="A",
        help="the share of surviving shots that --precision assumes (default: 0.6)",
    )
    job = parser.add_argument_group("as a Hybrid Job")
    job.add_argument("--job", action="store_true", help="add the time of a job's instance")
    job.add_argument(
        "--instance", metavar="TYPE", help="the job's instance type (default: ml.m5.large)"
    )
    job.add_argument(
        "--job-minutes",
        type=int,
        metavar="N",
        help="its maximum runtime (default: a job's own)",
    )
    add_flags(
        parser,
        [*MEASURING, *TRAINING, *PRICING, "max_cost"],
        max_cost="find the precision that this much money buys, and where money stops helping",
    )
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    from braket_evqkan.cost.estimate import price_table
    from braket_evqkan.devices.catalog import ARNS
    from braket_evqkan.estimators.costing import ModelSizes, estimate_cost

    sizes = (field.name for field in fields(ModelSizes))
    names = [*sizes, "paper_protocol", "job", "instance", "job_minutes"]
    keywords = typed_options(args, names + MEASURING + TRAINING + PAYING) | _model_and_rows(args)

    estimates, budgets, refusals = {}, {}, {}
    for device in args.devices or ARNS:
        terms = _terms(keywords, device, args)
        try:
            if args.max_cost is None:
                estimates[device] = estimate_cost(**terms)
            else:
                budgets[device] = _plan_budget(terms, args)
                estimates[device] = budgets[device].estimate
        except InputError as error:
            refusals[device] = error
    if refusals and (args.devices or not estimates):
        raise next(iter(refusals.values()))
    if args.json:
        priced = {device: found.to_json() for device, found in estimates.items()}
        for device, budget in budgets.items():
            at_floor = budget.floor_estimate and f"{budget.floor_estimate.expected:f}"
            priced[device] |= {
                "precision": budget.precision,
                "floor": budget.floor,
                "floor_expected": at_floor,
                "model_error": budget.model_error,
            }
        print_json(priced | {device: {"error": str(error)} for device, error in refusals.items()})
        return
    lines = price_table([*estimates.values()])
    if budgets:
        lines += _budget_lines([*budgets.values()])
    print_table(["", *(name.split("/")[-1] for name in estimates)], lines)
    if budgets:
        note("Pass a precision as --precision. The counts and fees are those that the money buys.")
        note(next(iter(budgets.values())).advice)
    if beyond := [device for device, budget in budgets.items() if not budget.precision]:
        note(
            f"{', '.join(beyond)}: Even the fewest shots cost more. Try fewer rows, with --sample."
        )
    _print_notes(estimates)
    for device, refusal in refusals.items():
        note(f"{device} cannot run this: {refusal}")


def _model_and_rows(args: argparse.Namespace) -> dict[str, Any]:
    from sklearn.base import clone

    from braket_evqkan.estimators.loading import load_evqkan

    if args.from_scratch and not args.data:
        raise InputError("--from-scratch needs MODEL and DATA. Sizes alone always start afresh.")
    if (args.data is None) == (args.rows is None) and not args.paper_protocol:
        raise InputError("Give either MODEL and DATA, or a number of rows with --rows N.")
    model = load_evqkan(args.model) if args.model else None
    if not args.data:
        return {"model": model, "X": args.rows}
    if not (args.from_scratch or typed_options(args, TRAINING)):
        return {"model": model, "X": read_rows(args.data, args, schema=model and model.schema_)}
    X, y = read_examples(model, args.data, args)
    return {"model": clone(model) if args.from_scratch else model, "X": X, "y": y}


def _terms(keywords: dict[str, Any], device: str, args: argparse.Namespace) -> dict[str, Any]:
    """In the usual comparison, debiasing is asked only of those that offer it."""
    from braket_evqkan.devices.profile import find_profile

    terms: dict[str, Any] = {**keywords, "device": device}
    asked = args.devices or find_profile(device).vendor.debias_shots
    return terms if asked else {**terms, "debias": False}


def _plan_budget(terms: dict[str, Any], args: argparse.Namespace) -> "BudgetPlan":
    from braket_evqkan.estimators.costing import estimate_cost, search_budget

    if args.shots or args.precision:
        raise InputError("--max-cost chooses the precision. Leave out --shots and --precision.")
    if args.from_scratch or args.paper_protocol or typed_options(args, TRAINING):
        raise InputError("--max-cost plans predictions. To price training, leave it out.")
    others = {name: value for name, value in terms.items() if name != "precision"}
    model, X = terms["model"], terms["X"]
    return search_budget(
        lambda one: estimate_cost(precision=one, **others), args.max_cost, model, X
    )


def _budget_lines(budgets: "Sequence[BudgetPlan]") -> Iterator[list[str]]:
    from braket_evqkan.money import dollars

    bought = (f"{one.precision:g}" if one.precision else "none" for one in budgets)
    yield ["precision for the money", *bought]
    if any(one.floor for one in budgets):
        floors = (f"{one.floor:g}" if one.floor else "-" for one in budgets)
        yield ["money stops helping at", *floors]
        prices = (dollars(e.expected) if (e := one.floor_estimate) else "-" for one in budgets)
        yield ["  at an expected", *prices]


def _print_notes(estimates: "dict[str, CostEstimate]") -> None:
    from braket_evqkan.cost.prices import PRICES_DATE

    note(f"US dollars at the list prices of {PRICES_DATE}, unless replaced with --price.")
    devices_of: dict[str, list[str]] = {}
    for device, estimate in estimates.items():
        for text in estimate.notes:
            devices_of.setdefault(text, []).append(device)
    for text, devices in devices_of.items():
        note(text if len(devices) == len(estimates) else f"{', '.join(devices)}: {text}")
