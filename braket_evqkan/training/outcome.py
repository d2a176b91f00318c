"""What a training run hands to the estimator."""

from typing import Any, NamedTuple

from braket_evqkan.arrays import Array
from braket_evqkan.training.objective import Penalty


class Outcome(NamedTuple):
    params: Array
    penalty: Penalty | None
    losses: list[float]
    validation: dict[int, float]  # The validation loss after some of the steps.

    def then(self, later: "Outcome") -> "Outcome":
        """This run, continued by one that had no validation."""
        return later._replace(losses=self.losses + later.losses, validation=self.validation)

    def history(self) -> list[dict[str, Any]]:
        entries = [{"step": step, "loss": loss} for step, loss in enumerate(self.losses, 1)]
        for step, loss in self.validation.items():
            entries[step - 1]["validation_loss"] = loss
        return entries
