"""The options of every command that runs a model with shots."""

import argparse
from dataclasses import fields
from typing import Any

from braket_evqkan.cli.payment_options import add_payment_options, payment_keywords
from braket_evqkan.runs.options import DEFAULT_SHOTS, SYNTHESES, RunOptions


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `run_keywords` reads: those of the measurement and of its payment."""
    parser.add_argument(
        "--device",
        default="exact",
        help="exact, local, emulator:ionq, emulator:rigetti or emulator:FILE (free); "
        "ionq, rigetti, sv1, dm1 or a device's ARN (paid)",
    )
    add_measurement_options(parser)
    add_payment_options(parser)


def add_measurement_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `measurement_keywords` reads: all of `RunOptions` but the device."""
    group = parser.add_argument_group("shots and mitigation")
    amount = group.add_mutually_exclusive_group()
    amount.add_argument(
        "--shots",
        type=int,
        metavar="N",
        help=f"shots for each row and measurement setting (on a device, {DEFAULT_SHOTS:,})",
    )
    amount.add_argument(
        "--precision",
        type=float,
        metavar="E",
        help="choose each row's shots for a standard error of E, in the target's units or as "
        "a class probability",
    )
    group.add_argument("--synthesis", choices=SYNTHESES, default="auto", help="the circuits' form")
    group.add_argument("--seed", type=int, metavar="N", help="seed of the shots on a free device")
    group.add_argument("--sample", type=int, metavar="N", help="run a pilot on N of the rows")
    group.add_argument(
        "--no-native",
        dest="native",
        action="store_false",
        help="send plain gates for the provider's compiler",
    )
    group.add_argument(
        "--no-readout-correction",
        dest="readout_correction",
        action="store_false",
        help="neither measure nor undo a noisy device's readout errors",
    )
    group.add_argument(
        "--extrapolation",
        type=noise_scales,
        default=(),
        metavar="SCALES",
        help="extrapolate to zero noise from these odd noise scales, such as 1,3",
    )
    group.add_argument(
        "--reference-rows",
        type=int,
        default=0,
        metavar="N",
        help="measure N extra rows with known outputs and recalibrate by them",
    )


def noise_scales(text: str) -> tuple[int, ...]:
    return tuple(int(scale) for scale in text.split(","))


def measurement_keywords(args: argparse.Namespace) -> dict[str, Any]:
    return {f.name: getattr(args, f.name) for f in fields(RunOptions) if f.name != "device"}


def run_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords for `model.run`."""
    return {"device": args.device} | measurement_keywords(args) | payment_keywords(args)
