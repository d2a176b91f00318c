"""How much money may ride on a chip before its controls have shown that it still works."""

from collections.abc import Collection
from decimal import Decimal

from braket_evqkan.cost.ledger import Segment
from braket_evqkan.cost.prices import QPU_TASK_FEE
from braket_evqkan.money import ZERO

# A chip that dies wastes at most this part of the expected price, or these dollars if more.
RISKED_PARTS, LEAST_RISK = 5, Decimal(10)
# A segment takes a task's fee and a control. It is halved if a half is still worth this many.
LEAST_HALF = 25


def segment_shots(run_shots: int, fee: int, min_shots: int) -> int:
    """The most shots for a segment, where the run costs `run_shots` shots and a task `fee`.

    Two fit within the risk where that costs little, so that one waits while the other runs.
    """
    risk = max(run_shots // RISKED_PARTS, int(LEAST_RISK / QPU_TASK_FEE * fee))
    halved = run_shots // RISKED_PARTS // 2 >= LEAST_HALF * max(fee, min_shots)
    return risk // (1 + halved) - fee


class Exposure:
    """The price of the segments that are under way or have failed, beside the `expected` one."""

    def __init__(self, expected: Decimal) -> None:
        self._limit = max(expected / RISKED_PARTS, LEAST_RISK)
        self._wasted_before = ZERO
        self._prices: dict[Segment, Decimal] = {}
        self._failed: dict[Segment, bool] = {}

    def next_round(self) -> None:
        self._wasted_before += self._worth(
            [segment for segment, failed in self._failed.items() if failed]
        )
        self._prices, self._failed = {}, {}

    def has_room(self, segment: Segment, price: Decimal) -> bool:
        """A segment that has begun is finished. One above the limit by itself runs alone."""
        risked = self._worth([each for each in self._prices if self._failed.get(each, True)])
        risked += self._wasted_before
        return segment in self._prices or not risked or risked + price <= self._limit

    def begin(self, segment: Segment, price: Decimal) -> None:
        self._prices[segment] = price

    def end(self, segment: Segment, failed: bool) -> None:
        """Take a segment's verdict. Later controls may change it."""
        self._failed[segment] = failed

    @property
    def chip_is_dead(self) -> bool:
        """One segment that fails may be a passing fault. Two in a row are not."""
        return [self._failed[segment] for segment in sorted(self._failed)[-2:]] == [True, True]

    def _worth(self, segments: Collection[Segment]) -> Decimal:
        return sum((self._prices.get(segment, ZERO) for segment in segments), ZERO)
