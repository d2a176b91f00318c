"""A job's archive, run in a subprocess on this computer, with no Docker and no AWS."""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from braket_evqkan.cost.ledger import Ledger, new_run_id
from braket_evqkan.documents import Document
from braket_evqkan.errors import InputError, option
from braket_evqkan.files import write_atomically
from braket_evqkan.jobs.job import OUTPUT, SUMMARY, Job, JobError, JobStatus
from braket_evqkan.jobs.terms import CHANNEL, TERMS, TermsFile
from braket_evqkan.jobs.work import ARCHIVE, ENTRY_MODULE, JobKind, unpack_work
from braket_evqkan.journal import is_locked, locked

LOCAL_HEADER = "job.json"
STOPPING_SECONDS = 3

log = logging.getLogger(__name__)


def local_folder() -> Path:
    return Ledger().home.absolute() / "local-jobs"


class _LocalHeader(Document):
    """`reason` says why the last attempt failed, if it did."""

    KIND = "local job"

    kind: JobKind
    device: str
    reason: str = ""
    attempts: int = 0


class LocalJob(Job):
    """It runs in the foreground. Ctrl-C stops it, and `resume` goes on from its checkpoint."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, _LocalHeader.read(folder / LOCAL_HEADER).kind)
        self._log = folder / "log.txt"

    @classmethod
    def create(cls, archive: bytes, kind: JobKind, device: str) -> Self:
        folder = local_folder() / new_run_id()
        for name in (CHANNEL, OUTPUT, "checkpoints"):
            (folder / name).mkdir(parents=True)
        write_atomically(folder / ARCHIVE, archive)
        TermsFile(job=folder.name, payment=None).write(folder / CHANNEL / TERMS)
        _LocalHeader(kind=kind, device=device).write(folder / LOCAL_HEADER)
        return cls(folder)

    def status(self) -> JobStatus:
        running, header = is_locked(self.folder / "lock"), self._header
        state = "COMPLETED" if self._completed else "FAILED" if header.reason else "CANCELLED"
        state = "RUNNING" if running else state
        return JobStatus(
            self.id, self.kind, header.device, state, header.reason, attempts=header.attempts
        )

    def logs(self) -> str:
        return self._log.read_text("utf-8") if self._log.exists() else ""

    def cancel(self) -> JobStatus:
        if not (status := self.status()).ended:
            raise JobError(f"Job {self.id} runs on this computer: press Ctrl-C where it was begun.")
        return status

    def _resume(self, changes: Mapping[str, Any]) -> None:
        if changes:
            raise InputError(
                f"A local job has no {option(next(iter(changes)))} to change. Leave it out."
            )
        with locked(self.folder / "lock", 1, f"Job {self.id} is still running."):
            if self._completed:
                raise JobError(f"Job {self.id} has completed: `evqkan job result {self.id}`.")
            code = self.folder / "code"
            unpack_work(self.folder, code)
            self._write(reason="", attempts=self._header.attempts + 1)
            try:
                self._run(code)
            except KeyboardInterrupt:
                raise KeyboardInterrupt(f"Stopped. To go on: evqkan job resume {self.id}") from None
            finally:
                shutil.rmtree(code, ignore_errors=True)
        if not self._completed:
            raise JobError(str(self.status()))

    def _run(self, code: Path) -> None:
        last = ""
        with (
            self._log.open("a", encoding="utf-8", buffering=1) as file,
            subprocess.Popen(
                [sys.executable, "-m", ENTRY_MODULE],
                cwd=code,
                env=self._environment(code),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            ) as process,
        ):
            try:
                for line in process.stdout or ():
                    file.write(line)
                    last = line.rstrip() or last
                    log.info("%s", line.rstrip())
            except BaseException:
                # Ctrl-C has reached it too, and it may be writing its checkpoint.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STOPPING_SECONDS)
                process.kill()
                raise
        if not self._completed:
            self._write(reason=f"Exit status {process.returncode}, after: {last[:1000]}")

    def _environment(self, code: Path) -> dict[str, str]:
        """No credentials reach the process, so not even an edited script can spend."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "AMZN_")) or name.startswith("AWS_ENDPOINT_URL")
        }
        return inherited | {
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "BOTO_CONFIG": os.devnull,
            "AMZN_BRAKET_JOB_NAME": self.id,
            "AMZN_BRAKET_INPUT_DIR": str(self.folder),
            "AMZN_BRAKET_CHECKPOINT_DIR": str(self.folder / "checkpoints"),
            "AMZN_BRAKET_JOB_RESULTS_DIR": str(self.folder / OUTPUT),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(code), os.getenv("PYTHONPATH")])),
            "PYTHONIOENCODING": "utf-8",
        }

    @property
    def _completed(self) -> bool:
        return (self.folder / OUTPUT / SUMMARY).exists()

    @property
    def _header(self) -> _LocalHeader:
        return _LocalHeader.read(self.folder / LOCAL_HEADER)

    def _write(self, reason: str, attempts: int | None = None) -> None:
        changes = {"reason": reason, "attempts": attempts or self._header.attempts}
        self._header.model_copy(update=changes).write(self.folder / LOCAL_HEADER)
