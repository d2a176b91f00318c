"""The choices that decide which circuits a run sends and how their counts are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from braket_evqkan.circuits import shape
from braket_evqkan.errors import InputError, require_choice, require_count

if TYPE_CHECKING:
    from braket.devices import Device

DEFAULT_SHOTS = 1000
MAX_SHOTS = 10**9
MAX_NOISE_SCALE = 9
MAX_COPIES = 10_000
SYNTHESES = ("auto", *shape.SYNTHESES)

_Options = TypeVar("_Options")


@dataclass(frozen=True)
class RunOptions:
    """The measuring keywords of `model.run`, whose docstring describes them, checked."""

    device: "str | Device" = "exact"
    shots: int | None = None
    precision: float | None = None
    synthesis: str = "auto"
    seed: int | None = None
    readout_correction: bool = True
    extrapolation: Sequence[int] | bool = ()
    reference_rows: int = 0
    native: bool = True
    sample: int | None = None
    copies: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if not (isinstance(self.device, str) or hasattr(self.device, "run")):
            raise InputError(
                "device must be a name such as 'local', a device's ARN or a Braket LocalSimulator, "
                f"not {self.device!r}."
            )
        if self.shots is not None and self.precision is not None:
            raise InputError("Give shots or precision, not both: precision chooses the shots.")
        require_choice("synthesis", self.synthesis, SYNTHESES)
        for name in ("readout_correction", "native"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        ranges = {"shots": (1, MAX_SHOTS), "seed": (0, 2**64 - 1), "sample": (1, 10**9)}
        checked: dict[str, Any] = {
            name: require_count(name, getattr(self, name), *bounds)
            for name, bounds in ranges.items()
            if getattr(self, name) is not None
        }
        checked["reference_rows"] = (
            require_count("reference_rows", self.reference_rows, 2, 200)
            if self.reference_rows
            else 0
        )
        if self.copies != "auto":
            checked["copies"] = require_count("copies", self.copies, 1, MAX_COPIES)
        checked["precision"] = _check_precision(self.precision)
        checked["extrapolation"] = _check_scales(self.extrapolation)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def uses_shots(self) -> bool:
        exact = isinstance(self.device, str) and self.device.lower() == "exact"
        return not exact or self.shots is not None or self.precision is not None


def pick(kind: type[_Options], arguments: Mapping[str, Any]) -> _Options:
    """Build a dataclass of options from those of a call's `arguments` that are its fields."""
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return kind(**{name: arguments[name] for name in names if name in arguments})


def _check_precision(precision: object) -> float | None:
    if precision is None:
        return None
    if isinstance(precision, Real) and not isinstance(precision, bool):
        wanted = float(precision)
        if isfinite(wanted) and wanted > 0:
            return wanted
    raise InputError(f"precision must be a standard error above 0, not {precision!r}.")


def _check_scales(scales: object) -> tuple[int, ...]:
    if scales is True:
        return (1, 3)
    if not scales:
        return ()
    if isinstance(scales, list | tuple):
        found = sorted(require_count("A noise scale", one, 1, MAX_NOISE_SCALE) for one in scales)
        if found[0] == 1 and len(set(found)) == len(found) > 1 and all(one % 2 for one in found):
            return tuple(found)
    raise InputError(
        "extrapolation must be True, or two or more different odd noise scales that include 1, "
        f"such as (1, 3, 5), not {scales!r}."
    )
