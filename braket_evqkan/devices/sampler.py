"""The seam between a run and a device: batches go in, counts come out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from braket_evqkan.devices.batch import Batch, Reply
from braket_evqkan.devices.manifest import Manifest, MarkedRows
from braket_evqkan.devices.profile import Profile
from braket_evqkan.errors import EVQKANError


class SurveyError(EVQKANError):
    """The survey shows that the chip cannot do the work today."""


class Sampled(NamedTuple):
    """What a round carried, and the counts of each batch. A circuit that did not run has no shots.

    With `starts_over`, the rest is to be placed anew, on the sampler's `profile` as it now is.
    """

    manifest: Manifest
    replies: list[Reply]
    starts_over: bool = False


class Sampler(ABC):
    """A device that runs rounds of batches. Unless a subclass says otherwise, it is free.

    Take every round that `recall` gives before asking to `sample` one.

    Attributes:
        generator: Draws the shots, if this computer does.
        rounds_done: Numbers the stored rounds. Whoever skips some, by a checkpoint, sets it.
        stopped: Whether it takes no more rounds, as when the chip has failed.
        folder: Where a paid run's files are. Its name is the run's id.
    """

    generator: np.random.Generator | None = None
    rounds_done = 0
    stopped = False
    folder: Path | None = None

    @property
    @abstractmethod
    def profile(self) -> Profile:
        """The device as it is now. Compile for this."""

    @abstractmethod
    def sample(
        self, batches: Sequence[Batch], stage: int | None = None, rows: Sequence[MarkedRows] = ()
    ) -> Sampled:
        """Run the filled `batches` as the next round. `stage` and `rows` go in its manifest."""

    @property
    def will_start_over(self) -> bool:
        """Whether a round that is still to be recalled ends the use of the sites found so far."""
        return False

    def recall(self) -> Sampled | None:
        """The next round, if it has been run before and none of it is left to send."""
        return None

    def afford(self, batches: Iterable[Batch], why: str = "") -> None:  # noqa: B027
        """Stop the run unless `batches`, all that it has left, fit its cap. `why` says why not."""

    def fits(self, batches: Iterable[Batch]) -> bool:
        """Whether the next round may be `batches` although they were not planned."""
        return True

    def spend_up_to_the_cap(self) -> None:  # noqa: B027
        """Let work that outgrows its estimate go on for as long as it fits the user's cap."""

    def leave_unfinished(self) -> None:  # noqa: B027
        """The chip has failed some of the work, which a resume will buy on other sites."""

    def receipt(self) -> dict[str, Any] | None:
        """The run's tasks and cost so far, as JSON."""
        return None


def manifest_of(
    batches: Sequence[Batch], stage: int | None, rows: Sequence[MarkedRows]
) -> Manifest:
    contents = [batch.contents for batch in batches]
    return Manifest.model_construct(stage=stage, probes=rows, batches=contents)
