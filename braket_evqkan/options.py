"""Every option of running, paying and tuning, declared once with its default, words and check.

The checks, the public signatures and the commands' flags are all made from these declarations. A
function takes the options as `**keywords`, whose `TypedDict` tells a type checker the same.
This file loads no numerical library, so that `evqkan --help` need not wait for one.
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from decimal import Decimal
from functools import cache, partial, wraps
from math import inf
from numbers import Real
from textwrap import fill, indent
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    ParamSpec,
    TypedDict,
    TypeVar,
    get_args,
)

from braket_evqkan.errors import InputError, option, require_choice, require_count
from braket_evqkan.files import PathLike
from braket_evqkan.money import Amount, parse_amount

if TYPE_CHECKING:
    from braket.devices import Device

DEFAULT_SHOTS, MAX_SHOTS = 1000, 10**9
MAX_NOISE_SCALE = 9
MAX_BATCH_ROWS = 1_000_000
MAX_TAGS = 50
MAX_JOB_MINUTES = 5 * 24 * 60
SYNTHESES = ("toffoli", "compact", "split")
OPTIMIZERS = ("gauss-newton", "adam", "spsa", "cobyla")
SHIFTING = OPTIMIZERS[:2]
RATES = ("per_shot", "per_task", "per_minute", "instance_per_hour")
# The options of a run that training refuses, and what it says.
UNSUPPORTED = {
    "precision": "Give shots: a row's error bar changes as the model does.",
    "extrapolation": "Training adapts the model to the noise that extrapolation would remove.",
    "reference_rows": "Training adapts the model to the noise that they would remove.",
    "sample": "For a pilot, take fewer steps.",
}

_Parameters = ParamSpec("_Parameters")
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Option:
    """`about` describes an option, and `check(name, value)` returns the value to use.

    On the command line its value looks like `metavar`; a switch has none. `flag_help` replaces
    `about` there, where that speaks of Python's values.
    """

    about: str
    check: Callable[[str, Any], object] = lambda name, value: value
    metavar: str = ""
    flag_help: str = ""


def _count(about: str, low: int, high: int, metavar: str = "N") -> Option:
    return Option(about, partial(require_count, low=low, high=high), metavar)


def _choice(about: str, choices: Collection[str]) -> Option:
    return Option(about, partial(require_choice, choices=choices), f"{{{','.join(choices)}}}")


def _switch(about: str, flag_help: str = "") -> Option:
    return Option(about, _instance_of(bool, "True or False"), flag_help=flag_help)


def _text(about: str, metavar: str, pattern: str, example: str) -> Option:
    def check(name: str, value: object) -> object:
        if not _matches(pattern, value, re.ASCII):
            raise InputError(f"{option(name)} must look like {example}, not {value!r}.")
        return value

    return Option(about, check, metavar)


def _matches(pattern: str, value: object, flags: int = 0) -> bool:
    return isinstance(value, str) and re.fullmatch(pattern, value, flags) is not None


def _instance_of(kind: Any, what: str) -> Callable[[str, object], object]:
    def check(name: str, value: object) -> object:
        if not isinstance(value, kind):
            raise InputError(f"{name} must be {what}, not {value!r}.")
        return value

    return check


def _positive(what: str, most: float = inf) -> Callable[[str, object], float]:
    def check(name: str, value: Any) -> float:
        number = isinstance(value, Real) and not isinstance(value, bool)
        if not (number and 0 < value <= most and value < inf):
            raise InputError(f"{name} must be {what}, not {value!r}.")
        return float(value)

    return check


def _check_seconds(name: str, seconds: object) -> float:
    """A file cannot hold infinity, and thirty years do as well."""
    return _positive("a number of seconds above 0")(name, 1e9 if seconds == inf else seconds)


def _check_device(name: str, device: object) -> object:
    if not (isinstance(device, str) or hasattr(device, "run")):
        raise InputError(
            "device must be a name such as 'local', a device's ARN or a Braket LocalSimulator, "
            f"not {device!r}."
        )
    return device


def _check_scales(name: str, scales: object) -> tuple[int, ...]:
    if scales is True or not scales:
        return (1, 3) if scales else ()
    if isinstance(scales, list | tuple):
        found = sorted(require_count("A noise scale", one, 1, MAX_NOISE_SCALE) for one in scales)
        if found[0] == 1 and len(set(found)) == len(found) > 1 and all(one % 2 for one in found):
            return tuple(found)
    raise InputError(
        "extrapolation must be True, or two or more different odd noise scales that include 1, "
        f"such as (1, 3, 5), not {scales!r}."
    )


def _check_prices(name: str, prices: object) -> dict[str, Decimal]:
    if not isinstance(prices := prices or {}, Mapping):
        raise InputError(f'prices must be a dict such as {{"per_shot": 0.05}}, not {prices!r}.')
    for key in prices:
        if str(key).lower().rpartition(".")[2] not in RATES:
            raise InputError(
                f"{key!r} is not a price. Use one of {', '.join(RATES)}, alone or after a maker "
                "and a dot, as in ionq.per_shot."
            )
    return {key.lower(): parse_amount(key, value) for key, value in prices.items()}


def _check_tags(name: str, tags: object) -> dict[str, str]:
    if not isinstance(tags := tags or {}, Mapping) or len(tags) > MAX_TAGS:
        raise InputError(f"tags must be a dict of at most {MAX_TAGS} names and their values.")
    allowed = r"[\w .:/=+@-]"
    for key, text in tags.items():
        if not (
            _matches(f"(?!aws:){allowed}{{1,128}}", key) and _matches(f"{allowed}{{0,256}}", text)
        ):
            raise InputError(
                f"AWS would refuse the tag {key!r}: {text!r}. Use text of letters, digits, spaces "
                "and _.:/=+@-, at most 128 characters for the name (not starting with aws:) and "
                "256 for the value."
            )
    return dict(tags)


class _Checked:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            default, declared = declarations()[name]
            if type(value) is not type(default) or value != default:
                object.__setattr__(self, name, declared.check(name, value))


@dataclass(frozen=True)
class RunOptions(_Checked):
    """The choices that decide which circuits a run sends, and how their counts are read."""

    device: Annotated[
        "str | Device",
        Option(
            "Where to run; evqkan devices lists them all. Free: exact (the default), local, an "
            "emulator such as emulator:rigetti, or emulator:FILE; add :rough or :bad to an "
            "emulator for a worse day than its chip lists. Paid: a name such as ionq or sv1, or a "
            "device's ARN.",
            _check_device,
            "DEVICE",
        ),
    ] = "exact"
    shots: Annotated[
        int | None,
        _count(
            f"Shots for each row and measurement setting (on a device, {DEFAULT_SHOTS:,}).",
            1,
            MAX_SHOTS,
        ),
    ] = None
    precision: Annotated[
        float | None,
        Option(
            "The standard error wanted, in the target's units or as a class probability. It "
            "chooses each row's shots, in place of `shots`.",
            _positive("a standard error above 0"),
            "E",
        ),
    ] = None
    synthesis: Annotated[
        str,
        _choice("The circuits' form. By default, the cheapest that applies.", ("auto", *SYNTHESES)),
    ] = "auto"
    seed: Annotated[
        int | None,
        _count(
            "Makes a free device's shots, and a pilot's rows, the same each time.", 0, 2**64 - 1
        ),
    ] = None
    readout_correction: Annotated[
        bool,
        _switch(
            "On a noisy device, measure the readout errors and the signal that the gates lose, and "
            "undo both. The survey runs either way.",
            "undo neither a noisy device's readout errors nor its loss of signal",
        ),
    ] = True
    extrapolation: Annotated[
        Sequence[int] | bool,
        Option(
            "Odd noise scales for zero-noise extrapolation; True means (1, 3).",
            _check_scales,
            "SCALES",
            "extrapolate to zero noise from these odd noise scales, such as 1,3",
        ),
    ] = ()
    reference_rows: Annotated[
        int,
        Option(
            "How many extra rows to measure, to recalibrate the output by them.",
            lambda name, rows: require_count(name, rows, 2, 200) if rows else 0,
            "N",
        ),
    ] = 0
    native: Annotated[
        bool,
        _switch(
            "Compile to the device's own gates; False leaves that to the provider.",
            "send plain gates for the provider's compiler",
        ),
    ] = True
    sample: Annotated[
        int | None, _count("Run only this many of the rows, drawn at random, as a pilot.", 1, 10**9)
    ] = None
    copies: Annotated[
        int | Literal["auto"],
        _count(
            "The most circuits to run side by side. By default, as many as fit.",
            1,
            10_000,
            "N|auto",
        ),
    ] = "auto"

    def __post_init__(self) -> None:
        if self.shots is not None and self.precision is not None:
            raise InputError("Give shots or precision, not both: precision chooses the shots.")
        super().__post_init__()

    @property
    def uses_shots(self) -> bool:
        exact = isinstance(self.device, str) and self.device.lower() == "exact"
        return not exact or self.shots is not None or self.precision is not None


@dataclass(frozen=True)
class Payment(_Checked):
    """The terms on which a user pays for a run."""

    max_cost: Annotated[
        Any,
        Option(
            "The most that this run may cost in US dollars, counting what it spent before a "
            "resume. A paid device needs it.",
            parse_amount,
            "USD",
        ),
    ] = None
    budget: Annotated[
        Any, Option("The most that all runs in the ledger may cost together.", parse_amount, "USD")
    ] = None
    prices: Annotated[
        Mapping[str, Any],
        Option(
            'Rates that replace the list prices, such as `{"per_shot": 0.05}`.',
            _check_prices,
            "RATE=USD",
            f"replace a list price: {', '.join(RATES)}, or one device's, as ionq.per_shot",
        ),
    ] = field(default_factory=dict)
    tags: Annotated[
        Mapping[str, str], Option("Tags that AWS puts on every task.", _check_tags, "NAME=VALUE")
    ] = field(default_factory=dict)
    debias: Annotated[
        bool, _switch("Use IonQ's debiasing, which raises the least number of shots a circuit.")
    ] = False
    reservation_arn: Annotated[
        str | None,
        _text(
            "Run inside this reservation, whose hourly fee lies outside the cap.",
            "ARN",
            r"arn:aws[a-z-]*:braket:[a-z0-9-]*:\d{12}:reservation/\S+",
            "arn:aws:braket:REGION:ACCOUNT:reservation/ID",
        ),
    ] = None
    resume: Annotated[
        bool | str,
        Option(
            "True continues an unfinished run of the same work, False pays for an independent "
            "run, and a run's id continues that run or reads its result again.",
            _instance_of(bool | str, "True, False or a run's id"),
            "RUN",
            "continue this run, or get a finished one's results again for free",
        ),
    ] = True
    poll_timeout: Annotated[
        float,
        Option(
            "Seconds to wait for the next result before leaving the tasks queued.",
            _check_seconds,
            "SECONDS",
        ),
    ] = 5 * 24 * 3600.0
    s3_folder: Annotated[
        str | None,
        _text(
            "Where Braket stores results, in place of its default bucket.",
            "URI",
            r"s3://[a-z0-9][a-z0-9.-]{2,62}(/[\w.=+/-]{0,800})?",
            "s3://BUCKET/FOLDER",
        ),
    ] = None
    ledger: Annotated[
        PathLike | None,
        Option("The folder in which spending is written down, in place of `$EVQKAN_HOME`."),
    ] = None
    run_id: Annotated[
        str | None,
        Option(
            "Start or continue the run with this id, from `cost.ledger.new_run_id`. Its tasks are "
            "found again on AWS even if the ledger has been lost."
        ),
    ] = None


@dataclass(frozen=True)
class JobTerms(Payment):
    """The terms of a Hybrid Job. `max_cost` covers the tasks and the instance of all attempts."""

    instance: Annotated[
        str,
        _text(
            "The type of the machine that the job runs on; ml.m5.large unless given.",
            "TYPE",
            r"ml\.[a-z0-9-]+\.[a-z0-9]+",
            "ml.m5.large",
        ),
    ] = "ml.m5.large"
    max_minutes: Annotated[
        int | None,
        Option(
            "The maximum runtime of one attempt. The default allows for four times the tasks' "
            "likely time, at least an hour, and for the hours in which the device is closed.",
            lambda name, minutes: require_count(option(name), minutes, 1, MAX_JOB_MINUTES),
            "N",
        ),
    ] = None
    role_arn: Annotated[
        str | None,
        _text(
            "The IAM role that the job runs as, in place of Braket's default jobs role.",
            "ARN",
            r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+",
            "arn:aws:iam::ACCOUNT:role/NAME",
        ),
    ] = None
    image_uri: Annotated[
        str | None,
        _text(
            "The container image, in place of Braket's base image.",
            "URI",
            r"\d+\.dkr\.ecr\.\S+/\S+:\S+",
            "ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME:TAG",
        ),
    ] = None


@dataclass(frozen=True)
class TuneOptions(_Checked):
    """The choices that decide how a model is trained from shots. None is the default."""

    optimizer: Annotated[
        str | None,
        _choice(
            '"gauss-newton" or "adam" on shift-rule slopes, "spsa" or "cobyla". The default is '
            '"gauss-newton", but "adam" for the paper preset or with a `learning_rate`.',
            OPTIMIZERS,
        ),
    ] = None
    steps: Annotated[
        int | None,
        _count("Updates, or COBYLA's most trials. The default depends on the optimiser.", 1, 10**5),
    ] = None
    batch_size: Annotated[
        int | None,
        _count(
            "Rows in a step: 64 unless given, or 16 for Adam and SPSA. COBYLA keeps the same rows "
            "throughout.",
            1,
            MAX_BATCH_ROWS,
        ),
    ] = None
    learning_rate: Annotated[
        float | None,
        Option(
            "The first step in each coefficient. By default it follows from how strongly the "
            "model's outputs respond to its coefficients. Gauss–Newton takes none.",
            _positive("above 0 and at most 10", 10),
            "R",
        ),
    ] = None
    shift_shots: Annotated[
        int | None,
        _count(
            "The shots for each shifted row and setting; an eighth of `shots` unless given.",
            1,
            MAX_SHOTS,
        ),
    ] = None
    check_rows: Annotated[
        int | None,
        _count(
            "The most rows to hold out for the last check: 64 unless given, or 0 from scratch. "
            "0 keeps the result unchecked.",
            0,
            MAX_BATCH_ROWS,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.check_rows == 1:
            raise InputError("One row gives the check no error bar. Use 2 or more, or 0 for none.")
        if self.shift_shots and self.optimizer not in (None, *SHIFTING):
            raise InputError(f"{self.optimizer} shifts no angles. Leave shift_shots out.")
        if self.learning_rate and self.optimizer == "gauss-newton":
            raise InputError("gauss-newton sizes its own steps. Leave learning_rate out.")


class _SiteKeywords(TypedDict, total=False):
    copies: int | Literal["auto"]
    seed: int | None
    native: bool
    readout_correction: bool


class _PredictionKeywords(_SiteKeywords, total=False):
    precision: float | None
    sample: int | None
    extrapolation: Sequence[int] | bool
    reference_rows: int


class _TrainingKeywords(_SiteKeywords, total=False):
    optimizer: str | None
    steps: int | None
    batch_size: int | None
    learning_rate: float | None
    shift_shots: int | None
    check_rows: int | None


class _TermsKeywords(TypedDict, total=False):
    max_cost: Amount | None
    budget: Amount | None
    prices: Mapping[str, Amount] | None
    tags: Mapping[str, str] | None
    debias: bool
    reservation_arn: str | None
    resume: bool | str
    poll_timeout: float
    s3_folder: str | None


class PaymentKeywords(_TermsKeywords, total=False):
    ledger: PathLike | None
    run_id: str | None


class _JobKeywords(_TermsKeywords, total=False):
    instance: str
    max_minutes: int | None
    role_arn: str | None
    image_uri: str | None


class RunKeywords(_PredictionKeywords, PaymentKeywords): ...


class TuneKeywords(_TrainingKeywords, PaymentKeywords): ...


class CostKeywords(RunKeywords, TuneKeywords): ...


class PredictionJobKeywords(_PredictionKeywords, _JobKeywords): ...


class TrainingJobKeywords(_TrainingKeywords, _JobKeywords): ...


@cache
def declarations(*kinds: type) -> dict[str, tuple[object, Option]]:
    """The default and the declaration of each option of the `kinds`, or else of all, by name."""
    return {
        each.name: (each.default, get_args(each.type)[1])
        for kind in kinds or (TuneOptions, RunOptions, JobTerms)
        for each in fields(kind)
    }


def pick(kind: type[_Value], keywords: Mapping[str, Any], **others: object) -> _Value:
    """Build a dataclass from those of the `keywords` and `others` that are its fields."""
    given, names = {**keywords, **others}, (each.name for each in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: given[name] for name in names if name in given})


def not_none(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """For a caller to whom None stands for the default."""
    return {name: value for name, value in keywords.items() if value is not None}


def spelled_out(function: Callable[_Parameters, _Value]) -> Callable[_Parameters, _Value]:
    """Name a function's `**keywords` in its signature, and at the end of its docstring's `Args`."""
    signature = inspect.signature(function)
    *parameters, rest = signature.parameters.values()
    types, described = get_args(rest.annotation)[0].__annotations__, ""
    for name, (default, declared) in declarations().items():
        if name in types:
            shown = None if default is MISSING else default
            parameters.append(
                inspect.Parameter(name, rest.KEYWORD_ONLY, default=shown, annotation=types[name])
            )
            described += "\n    " + fill(f"{name}: {declared.about}", 92, subsequent_indent=" " * 8)
    signature = signature.replace(parameters=parameters)

    @wraps(function)
    def checked(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> _Value:
        for name in keywords.keys() - signature.parameters.keys():
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}")
        return function(*args, **keywords)

    before, args, after = (inspect.getdoc(function) or "").partition("Args:")
    own, gap, sequel = after.partition("\n\n")
    checked.__doc__ = indent(before + args + own + described + gap + sequel, "    ").lstrip()
    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked
