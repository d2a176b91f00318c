"""The choices that decide which circuits a run sends and how their counts are read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import isfinite
from numbers import Real
from typing import Any

from braket_evqkan.circuits import shape
from braket_evqkan.errors import InputError, require_choice, require_count

DEFAULT_SHOTS = 1000
MAX_SHOTS = 10**9
MAX_NOISE_SCALE = 9
SYNTHESES = ("auto", *shape.SYNTHESES)


@dataclass(frozen=True)
class RunOptions:
    """The keywords of `model.run`, checked. `dataclasses.asdict` of them is JSON.

    device: where to run; see `evqkan devices`.
    shots: for one row and one measurement setting, before postselection. 1,000 unless given;
        "exact" samples only when asked to.
    precision: instead of `shots`, the standard error wanted, in the target's units or as a
        class probability.
    synthesis: "split", "compact" or "toffoli"; "auto" chooses for each measurement setting.
    seed: of the shots on a free device. Without one, every run draws new shots.
    readout_correction: on a noisy device, measure the readout errors and undo them.
    extrapolation: odd noise scales for zero-noise extrapolation; True means (1, 3).
    reference_rows: how many extra rows to measure for a recalibration of the output.
    native: compile to the device's own gates; False leaves that to the provider.
    sample: run only this many of the rows, as a pilot.
    """

    device: str = "exact"
    shots: int | None = None
    precision: float | None = None
    synthesis: str = "auto"
    seed: int | None = None
    readout_correction: bool = True
    extrapolation: Sequence[int] | bool = ()
    reference_rows: int = 0
    native: bool = True
    sample: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.device, str):
            raise InputError(
                f"device must be a name such as 'local' or a device's ARN, not {self.device!r}."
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
        checked["precision"] = _check_precision(self.precision)
        checked["extrapolation"] = _check_scales(self.extrapolation)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def uses_shots(self) -> bool:
        return self.device != "exact" or self.shots is not None or self.precision is not None

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> tuple["RunOptions", dict[str, Any]]:
        """Split keywords into run options and the others."""
        others = dict(keywords)
        names = [field.name for field in fields(cls) if field.name in others]
        return cls(**{name: others.pop(name) for name in names}), others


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
