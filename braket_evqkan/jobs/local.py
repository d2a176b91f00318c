"""A job's archive, run in a subprocess on this computer, with no Docker and no AWS."""

import logging
import os
import shutil
import subprocess
import sys
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Self

from braket_evqkan.cost.ledger import BusyError, Ledger, locked, new_run_id
from braket_evqkan.errors import InputError
from braket_evqkan.files import read_document, write_atomically, write_document
from braket_evqkan.jobs import layout
from braket_evqkan.jobs.archive import unpack
from braket_evqkan.jobs.job import Job, JobError
from braket_evqkan.jobs.results import JobStatus

VERSION = 1
HEADER = "job.json"
STOPPING_SECONDS = 3

log = logging.getLogger(__name__)


def local_folder() -> Path:
    return Ledger().home.absolute() / "local-jobs"


class LocalJob(Job):
    """It runs in the foreground. Ctrl-C stops it, and `resume` goes on from its checkpoint."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, _read_header(folder)["kind"])
        self._log = folder / "log.txt"

    @classmethod
    def create(cls, archive: bytes, kind: str, device: str) -> Self:
        folder = local_folder() / new_run_id()
        for name in (layout.CHANNEL, layout.OUTPUT, "checkpoints"):
            (folder / name).mkdir(parents=True)
        write_atomically(folder / layout.ARCHIVE, archive)
        terms = {"job": folder.name, "payment": None}
        path = folder / layout.CHANNEL / layout.TERMS
        write_document(path, "job terms", layout.TERMS_VERSION, terms)
        facts = {"kind": kind, "device": device, "reason": "", "attempts": 0}
        write_document(folder / HEADER, "local job", VERSION, facts)
        return cls(folder)

    def status(self) -> JobStatus:
        try:
            with self._lock(seconds=0):
                facts = _read_header(self.folder)
                state = "FAILED" if facts["reason"] else "CANCELLED"
                state = "COMPLETED" if self._completed else state
        except BusyError:
            facts, state = _read_header(self.folder), "RUNNING"
        device, reason, attempts = facts["device"], facts["reason"], facts["attempts"]
        return JobStatus(self.id, self.kind, device, state, reason, attempts=attempts)

    def logs(self) -> str:
        return self._log.read_text("utf-8") if self._log.exists() else ""

    def cancel(self) -> JobStatus:
        if not (status := self.status()).ended:
            raise JobError(f"Job {self.id} runs on this computer: press Ctrl-C where it was begun.")
        return status

    def resume(self, **changes: Any) -> Self:
        if changes:
            raise InputError(f"A local job has no {next(iter(changes))} to change. Leave it out.")
        with self._lock(seconds=1):
            if self._completed:
                raise JobError(f"Job {self.id} has completed: `evqkan job result {self.id}`.")
            self._write(reason="", attempts=_read_header(self.folder)["attempts"] + 1)
            code = self.folder / "code"
            unpack((self.folder / layout.ARCHIVE).read_bytes(), code)
            try:
                self._run(code)
            except KeyboardInterrupt:
                raise KeyboardInterrupt(f"Stopped. To go on: evqkan job resume {self.id}") from None
            finally:
                shutil.rmtree(code, ignore_errors=True)
        return self

    def _run(self, code: Path) -> None:
        last = ""
        with (
            self._log.open("a", encoding="utf-8", buffering=1) as file,
            subprocess.Popen(
                [sys.executable, "-m", layout.ENTRY_MODULE],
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
            "AMZN_BRAKET_JOB_RESULTS_DIR": str(self.folder / layout.OUTPUT),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(code), os.getenv("PYTHONPATH")])),
            "PYTHONIOENCODING": "utf-8",
        }

    @property
    def _completed(self) -> bool:
        return (self.folder / layout.OUTPUT / layout.SUMMARY).exists()

    def _lock(self, seconds: float) -> AbstractContextManager[None]:
        return locked(self.folder / "lock", seconds, f"Job {self.id} is still running.")

    def _write(self, **facts: Any) -> None:
        header = _read_header(self.folder) | facts
        write_document(self.folder / HEADER, "local job", VERSION, header)


def _read_header(folder: Path) -> dict[str, Any]:
    return read_document(folder / HEADER, "local job", VERSION, max_bytes=1_000_000)
