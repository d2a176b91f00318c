"""The options of every command that can spend money or price a run."""

import argparse
from typing import Any

_NAMES = ("max_cost", "budget", "debias", "reservation_arn", "resume", "poll_timeout", "s3_folder")


def add_price_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options that change what a run costs."""
    group = parser.add_argument_group("paid devices")
    group.add_argument(
        "--price",
        dest="prices",
        metavar="RATE=USD",
        type=_pair,
        action="append",
        help="replace a list price: per_shot, per_task, per_minute or instance_per_hour, "
        "or one device's, as ionq.per_shot",
    )
    group.add_argument(
        "--debias", action="store_true", default=None, help="use IonQ's debiasing (more shots)"
    )
    group.add_argument(
        "--reservation-arn", metavar="ARN", help="run in this reservation (its fee is not capped)"
    )
    return group


def add_payment_options(parser: argparse.ArgumentParser) -> None:
    group = add_price_options(parser)
    group.add_argument("--max-cost", metavar="USD", help="the most that this run may cost")
    group.add_argument("--budget", metavar="USD", help="the most that all runs may cost together")
    group.add_argument(
        "--tag", dest="tags", metavar="NAME=VALUE", type=_pair, action="append", help="tag tasks"
    )
    which = group.add_mutually_exclusive_group()
    which.add_argument(
        "--resume",
        metavar="RUN",
        help="continue this run (by default, an unfinished run of the same work continues)",
    )
    which.add_argument(
        "--new-run",
        dest="resume",
        action="store_const",
        const=False,
        help="pay for an independent run even if the same work is unfinished",
    )
    group.add_argument(
        "--poll-timeout",
        metavar="SECONDS",
        type=float,
        help="stop waiting, and leave tasks queued, after this long without a result",
    )
    group.add_argument("--s3-folder", metavar="URI", help="where Braket stores the tasks' results")


def payment_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as JSON-able keywords of `Payment`."""
    given = {name: value for name, value in vars(args).items() if value is not None}
    pairs = {name: dict(given[name]) for name in ("prices", "tags") if name in given}
    return {name: given[name] for name in _NAMES if name in given} | pairs


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name, value
