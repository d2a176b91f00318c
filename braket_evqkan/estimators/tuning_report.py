"""What training from shots did, in figures and in words."""

from dataclasses import dataclass, field
from typing import Any

from braket_evqkan.arrays import Array
from braket_evqkan.training.device.check import Check


@dataclass(eq=False)
class TuningReport:
    """`params` are the trained coefficients, which the model has only if they were `kept`.

    `settings` are the options with every default filled in. `check` is None where none was made,
    and `receipt` on a free device.
    """

    device: str
    settings: dict[str, Any]
    params: Array
    history: list[dict[str, Any]]
    check: Check | None
    receipt: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def kept(self) -> bool:
        return self.check is None or self.check.passed

    @property
    def before(self) -> float | None:
        """The starting model's mean loss on the check's rows, as the device measured it."""
        return self.check.before if self.check else None

    @property
    def after(self) -> float | None:
        """The same for the trained coefficients."""
        return self.check.after if self.check else None

    def to_json(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "settings": self.settings,
            "kept": self.kept,
            "check": self.check._asdict() if self.check else None,
            "receipt": self.receipt,
            "notes": self.notes,
            "history": self.history,
        }

    def __str__(self) -> str:
        done = f"Trained for {len(self.history):,} steps on {self.device}."
        if (check := self.check) is None:
            return f"{done} The result was not checked against the start."
        if check.before is None:
            found = "Too few rows had a surviving shot to compare the result with the start."
        else:
            found = (
                f"On {check.rows:,} held-out rows, the measured loss went from {check.before:.4g} "
                f"to {check.after:.4g} (standard error of the change {check.stderr:.2g})."
            )
        if check.passed:
            return f"{done} {found}"
        reason = "That is no clear gain"
        if check.lost_after > check.lost_before:
            reason = "The result left more rows with no surviving shot"
        return f"{done} {found} {reason}, so the model is unchanged."
