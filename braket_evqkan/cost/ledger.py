"""The ledger: a folder with every paid run, and the budget that holds across them."""

import os
import re
import secrets
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from braket_evqkan.cost.journal import locked, sync_folder
from braket_evqkan.cost.money import ZERO, parse_amount
from braket_evqkan.cost.run_log import ID_TIME, RUN_VERSION, RunLog
from braket_evqkan.errors import InputError
from braket_evqkan.files import PathLike, read_document, write_document

BUDGET_VERSION = 1
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")


def new_run_id() -> str:
    """The time in UTC, from which the run's tasks are searched for on AWS, and a random part."""
    return f"{datetime.now(UTC):{ID_TIME}}-{secrets.token_hex(4)}"


class Ledger:
    def __init__(self, home: PathLike | None = None) -> None:
        self.home = Path(home or os.environ.get("EVQKAN_HOME") or "~/.evqkan").expanduser()
        self._runs: dict[str, RunLog] = {}

    def runs(self, identity: str | None = None) -> list[RunLog]:
        """Every run, or every run of the work `identity`, oldest first and up to date."""
        logs = (self._log(path.parent) for path in sorted(self.home.glob("runs/*/run.json")))
        return [log.refresh() for log in logs if identity in (None, log.header.get("identity"))]

    def has(self, run_id: str) -> bool:
        return (self._folder(run_id) / "run.json").exists()

    def run(self, run_id: str) -> RunLog:
        if not self.has(run_id):
            raise InputError(f"There is no run {run_id} in {self.home}. `evqkan runs` lists them.")
        return self._log(self._folder(run_id)).refresh()

    def create(
        self, run_id: str, header: dict[str, Any], capabilities: dict[str, Any] | None = None
    ) -> RunLog:
        """Start a run's folder. `header` names at least its "device"."""
        folder = self._folder(run_id)
        folder.mkdir(parents=True, exist_ok=True)
        if capabilities:
            body = {"capabilities": capabilities}
            write_document(folder / "device.json", "ledger device", RUN_VERSION, body)
        # Written last: a folder without it is no run.
        write_document(folder / "run.json", "ledger run", RUN_VERSION, header)
        for made in (folder, folder.parent, self.home):
            sync_folder(made)
        return self.run(run_id)

    def lock(self) -> AbstractContextManager[None]:
        """Keep other processes from starting a run or drawing on the budget."""
        self.home.mkdir(parents=True, exist_ok=True)
        busy = f"Another process has held the ledger {self.home} for a minute. Stop that one."
        return locked(self.home / "lock", 60, busy)

    @property
    def spent(self) -> Decimal:
        return sum((run.spent for run in self.runs()), ZERO)

    @property
    def budget(self) -> Decimal | None:
        """The stored limit on `spent`, which holds for every run until it is changed."""
        path = self.home / "budget.json"
        if not path.exists():
            return None
        amount = read_document(path, "budget", BUDGET_VERSION, max_bytes=10_000).get("usd")
        return None if amount is None else parse_amount(f"The budget in {path}", amount)

    @budget.setter
    def budget(self, amount: object) -> None:
        usd = None if amount is None else str(parse_amount("The budget", amount))
        with self.lock():
            write_document(self.home / "budget.json", "budget", BUDGET_VERSION, {"usd": usd})

    def _folder(self, run_id: str) -> Path:
        if not _RUN_ID.fullmatch(run_id):
            raise InputError(
                f"{run_id!r} is not a run's id, which looks like 20260504-093000-1f2e3d4c. "
                "`evqkan runs` lists them."
            )
        return self.home / "runs" / run_id

    def _log(self, folder: Path) -> RunLog:
        if folder.name not in self._runs:
            self._runs[folder.name] = RunLog(folder)
        return self._runs[folder.name]
