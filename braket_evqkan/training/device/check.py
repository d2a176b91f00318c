"""The last measurement: is the trained model better on the device than the one it began as?"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from braket_evqkan.arrays import Array
from braket_evqkan.training.device.objective import DeviceObjective
from braket_evqkan.training.device.plan import Course

CONFIDENCE = 0.95
SPLIT_STREAM = 0


class Check(NamedTuple):
    """Mean losses, with no penalty, of the `rows` that both models had survivors for.

    `stderr` is that of their difference. All three are None with fewer than two such rows.
    `lost_before` and `lost_after` count the measurements that had no survivor.
    """

    rows: int
    before: float | None
    after: float | None
    stderr: float | None
    lost_before: int
    lost_after: int

    @property
    def passed(self) -> bool:
        """A one-sided paired t-test, which a model cannot pass by losing its hard rows."""
        if self.before is None or self.after is None or self.lost_after > self.lost_before:
            return False
        return bool(self.before - self.after > stdtrit(self.rows - 1, CONFIDENCE) * self.stderr)


def split_rows(n_rows: int, course: Course, seed: int) -> tuple[Array, Array]:
    """The rows to train on, and those to check on."""
    order = np.random.default_rng([seed, SPLIT_STREAM]).permutation(n_rows)
    return np.sort(order[course.check_rows :]), order[: course.check_rows]


def compare(objective: DeviceObjective, start: Array, tuned: Array, rows: Array) -> Check:
    """Both models get new shots in the same rounds, so neither luck nor drift favours one."""
    repeated = rows.repeat(objective.course.check_repeats)
    old, new = objective.measure([start, tuned], repeated, "check")
    alive, lost = old.alive & new.alive, (int((~old.alive).sum()), int((~new.alive).sum()))
    _, row, repeats = np.unique(repeated[alive], return_inverse=True, return_counts=True)
    if (count := len(repeats)) < 2:
        return Check(count, None, None, None, *lost)
    before, after = (np.bincount(row, objective.row_losses(m, alive)) / repeats for m in (old, new))
    stderr = float(np.std(before - after, ddof=1) / np.sqrt(count))
    return Check(count, float(before.mean()), float(after.mean()), stderr, *lost)
