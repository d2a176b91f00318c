"""The flags that commands share, which are made from the declarations in `options`."""

import argparse
import re
import shlex
from collections.abc import Callable, Collection
from typing import Any

from braket_evqkan.cli.table_options import read_labelled
from braket_evqkan.errors import InputError
from braket_evqkan.options import (
    UNSUPPORTED,
    JobTerms,
    Payment,
    RunOptions,
    TuneOptions,
    declarations,
    not_none,
)

# Keywords whose flag is not simply their name with hyphens.
_FLAGS = {"prices": "price", "tags": "tag", "groups": "group", "sample_weight": "weight"}
_OPPOSITES = {"resume": "--new-run", "keep_outliers": "--drop-outliers"}

MEASURING = [name for name in declarations(RunOptions) if name != "device"]
PAYING = [name for name in declarations(Payment) if name not in ("ledger", "run_id")]
PRICING = ["prices", "debias", "reservation_arn"]
TRAINING = [*declarations(TuneOptions)]
INSTANCE = [name for name in declarations(JobTerms) if name not in declarations(Payment)]
RUNNING = ["device", *MEASURING, *PAYING]
_HEADINGS = {
    "shots and mitigation": MEASURING,
    "paid devices": PAYING,
    "training from shots": TRAINING,
    "the job's instance": INSTANCE,
}


def as_flag(name: str, value: object) -> str:
    """Spell a Python keyword, and its value unless that is `...`, as the command line takes it.

    >>> as_flag("max_cost", 20), as_flag("native", False), as_flag("resume", False)
    ('--max-cost 20', '--no-native', '--new-run')
    """
    flag = _FLAGS.get(name, name).replace("_", "-")
    if value is False:
        return _OPPOSITES.get(name, f"--no-{flag}")
    if value is ... or value is True:
        return f"--{flag}"
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    values = value if isinstance(value, list) else [value]
    return " ".join(f"--{flag} {shlex.quote(str(item))}" for item in values)


def whole_number(text: str) -> int:
    """Read a count as people type it. A point or a stray comma could be a decimal mark.

    >>> whole_number("4,000"), whole_number("4_000"), whole_number("1e6")
    (4000, 4000, 1000000)
    """
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        return int(text.replace(",", ""))
    if power := re.fullmatch(r"(\d+)[eE]\+?(\d\d?)", text):
        return int(power[1]) * 10 ** int(power[2])
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole number. Write it like 4000 or 4,000."
        ) from None


def noise_scales(text: str) -> tuple[int, ...]:
    return tuple(int(scale) for scale in text.split(","))


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, not {text!r}")
    return name, value


# How a value is read, by what it looks like in the help. Any other is text.
_READERS: dict[str, Callable[[str], object]] = {
    "N": whole_number,
    "N|auto": lambda text: text if text == "auto" else whole_number(text),
    "SCALES": noise_scales,
    **dict.fromkeys(["E", "R", "SECONDS"], float),
    **dict.fromkeys(["RATE=USD", "NAME=VALUE"], _pair),
}


def add_flags(
    parser: argparse.ArgumentParser,
    names: Collection[str],
    hidden: Collection[str] = (),
    **helps: str,
) -> None:
    """Add a flag for each of the options `names`. `helps` say what one means to this command."""
    groups = {heading: parser.add_argument_group(heading) for heading in _HEADINGS}
    for name in names:
        default, declared = declarations()[name]
        group: Any = next((groups[h] for h, own in _HEADINGS.items() if name in own), parser)
        about = re.sub(r"`(\w+)`", lambda word: as_flag(word[1], ...), declared.about.rstrip("."))
        about = helps.get(name) or declared.flag_help or about[0].lower() + about[1:]
        how: dict[str, Any] = {"dest": name, "help": argparse.SUPPRESS if name in hidden else about}
        if not declared.metavar:
            group.add_argument(
                as_flag(name, not default), action="store_const", const=not default, **how
            )
            continue
        how |= {"metavar": declared.metavar, "type": _READERS.get(declared.metavar)}
        if declared.metavar.startswith("{"):
            how["choices"] = declared.metavar.strip("{}").split(",")
        if "=" in declared.metavar:
            how |= {"action": "append", "help": f"{about}; may be repeated"}
        if name == "resume":
            group = group.add_mutually_exclusive_group()
            new = "pay for new shots even if the same work has been run, or another is unfinished"
            group.add_argument("--new-run", dest=name, action="store_const", const=False, help=new)
        group.add_argument(as_flag(name, ...), default=default if name == "device" else None, **how)


def typed_options(args: argparse.Namespace, names: Collection[str]) -> dict[str, Any]:
    """Those of the options `names` that were typed, as keywords."""
    typed = not_none({name: getattr(args, name, None) for name in names})
    return {name: dict(each) if isinstance(each, list) else each for name, each in typed.items()}


def tune_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords for `model.tune`."""
    keywords = typed_options(args, TRAINING + RUNNING)
    for name, advice in UNSUPPORTED.items():
        if keywords.pop(name, None):
            raise InputError(f"Training does not take {as_flag(name, ...)}. {advice}")
    return keywords


def read_examples(model: Any, path: str, args: argparse.Namespace) -> tuple[Any, Any]:
    """Read a table as `(X, y)`, where `y` is the columns that `model` predicts."""
    classes = model.classes_ if model.task == "classification" else ()
    real_values = model.real_values
    return read_labelled(path, args, model.schema_, model.target_names_, classes, real_values)
