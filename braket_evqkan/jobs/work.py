"""What a job computes, and the archive that carries it there with this package's source."""

import ast
import gzip
import io
import json
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue

from braket_evqkan.cost.terms import apply_terms
from braket_evqkan.devices.profile import DEVICE_NAMES, Profile, find_profile
from braket_evqkan.documents import Document, Stored
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.base import Data
from braket_evqkan.estimators.inputs import as_input_errors, as_table
from braket_evqkan.estimators.loading import ESTIMATORS, Estimator, estimator_of
from braket_evqkan.files import PathLike
from braket_evqkan.model.file import ModelFile
from braket_evqkan.options import UNSUPPORTED, Payment, RunOptions, TuneOptions, pick
from braket_evqkan.runs.experiment import Experiment
from braket_evqkan.runs.prediction import PredictionExperiment
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.tables.stored import StoredTable, as_json
from braket_evqkan.training.device.experiment import TrainingExperiment

WORK, SCRIPT, CAPABILITIES = "work.json", "job_script.py", "capabilities.json"
MAX_SCRIPT_BYTES = 1_000_000
IMAGE_PYTHON = (3, 12)

JobKind = Literal["prediction", "training"]

PACKAGE = Path(__file__).parent.parent
ENTRY_MODULE = "braket_evqkan.jobs.entry"
ARCHIVE = "source.tar.gz"


class _NewModel(Stored):
    """An estimator that is trained from scratch in the job."""

    task: Literal["regression", "classification"]
    settings: dict[str, JsonValue]


class Work(Document):
    """The estimator and its rows are read back from these fields, as the job will see them.

    A user's `script` and a chip's `capabilities` are files of their own.
    """

    KIND, MAX_BYTES, FIX = "job", 2 * 2**30, "Submit the job again."

    kind: JobKind
    options: dict[str, JsonValue]
    model: dict[str, Any]
    X: StoredTable
    y: StoredTable | None
    script: bytes | None = Field(None, exclude=True)
    capabilities: str | None = Field(None, exclude=True)

    @classmethod
    def describe(
        cls,
        model: Estimator,
        X: Data,
        y: Data | None,
        options: RunOptions,
        tuning: TuneOptions | None = None,
        script: PathLike | None = None,
    ) -> Self:
        """Prediction, or training if there is `tuning`."""
        if not isinstance(options.device, str):
            raise InputError("A job cannot take a simulator of your own along. Name a device.")
        profile, capabilities = find_profile(options.device), None
        if profile.kind == "emulator" and not _is_built_in(profile):
            device, capabilities = f"emulator:{CAPABILITIES}{profile.day.suffix}", profile.document
            options = replace(options, device=device)
        stored_model, rows = _model_and_rows(model, X, may_be_new=tuning is not None)
        with as_input_errors():
            tables = StoredTable.of(rows), None if y is None else StoredTable.of(y)
        return cls(
            kind="training" if tuning else "prediction",
            options=json.loads(json.dumps(asdict(options) | (asdict(tuning) if tuning else {}))),
            model=stored_model,
            X=tables[0],
            y=tables[1],
            script=_read_script(script) if script else None,
            capabilities=capabilities,
        )

    @classmethod
    def unpacked(cls, folder: Path) -> Self:
        """Read the files of an unpacked archive."""
        script, capabilities = folder / SCRIPT, folder / CAPABILITIES
        own = {
            "script": script.read_bytes() if script.exists() else None,
            "capabilities": capabilities.read_text("utf-8") if capabilities.exists() else None,
        }
        return cls.read(folder / WORK).model_copy(update=own)

    def files(self) -> dict[str, bytes]:
        files = {
            WORK: self.text().encode(),
            SCRIPT: self.script,
            CAPABILITIES: self.capabilities.encode() if self.capabilities else None,
        }
        return {name: content for name, content in files.items() if content}

    @property
    def keywords(self) -> dict[str, Any]:
        """The options, as `model.run` or `model.tune` takes them."""
        unused = UNSUPPORTED if self.kind == "training" else ()
        return {name: value for name, value in self.options.items() if name not in unused}

    @cached_property
    def estimator(self) -> Estimator:
        if "params" in (body := self.model):
            return estimator_of(ModelFile.parse(body, "The job's model").model)
        new = _NewModel.parse(body, "The job's model")
        return ESTIMATORS[new.task](**new.settings)  # type: ignore[arg-type]

    @cached_property
    def examples(self) -> tuple[Any, Any]:
        """`X` and `y` as they were given."""
        return self.X.as_given(), None if self.y is None else self.y.as_given()

    def experiment(self, payment: Payment) -> PredictionExperiment | TrainingExperiment:
        """What the job will carry out, as far as the device is known offline."""
        options = pick(RunOptions, self.keywords)
        if self.capabilities:
            profile = Profile.from_capabilities(self.capabilities, name=str(options.device))
            setup = DeviceSetup(apply_terms(profile, payment), options)
        else:
            setup = DeviceSetup.resolve(options, payment)
        if self.kind == "prediction":
            return self.estimator.experiment_to_run(self.examples[0], setup)
        return self.estimator.experiment_to_tune(
            *self.examples, pick(TuneOptions, self.keywords), setup
        )

    def description(self, experiment: Experiment) -> dict[str, JsonValue]:
        """That of `experiment`, as outside a job, with the hashes of any files of the user's."""
        own = {"script": self.script, "chip": self.capabilities and self.capabilities.encode()}
        return experiment.description | {
            name: sha256(f).hexdigest() for name, f in own.items() if f
        }


def _is_built_in(profile: Profile) -> bool:
    return ":".join(profile.name.lower().split(":")[:2]) in DEVICE_NAMES


def _model_and_rows(model: Estimator, X: Data, may_be_new: bool) -> tuple[dict[str, Any], Data]:
    if not isinstance(model, tuple(ESTIMATORS.values())):
        raise InputError(
            f"A job takes an EVQKANRegressor or an EVQKANClassifier, not {type(model).__name__}. "
            "Open a model file with braket_evqkan.load."
        )
    if may_be_new and not model.__sklearn_is_fitted__():
        settings = json.loads(json.dumps(model.get_params(), default=as_json))
        return {"task": model.task, "settings": settings}, as_table(X)
    model.prepare(X)
    # Other columns, such as people's names, have no business on AWS.
    return model.to_json(), model.schema_.select(as_table(X))


def _read_script(path: PathLike) -> bytes:
    """Refuse now what would otherwise fail on an instance that is being paid for."""
    script = Path(path)
    if not script.is_file() or script.stat().st_size > MAX_SCRIPT_BYTES:
        raise InputError(
            f"{script} is not a Python file of at most {MAX_SCRIPT_BYTES:,} bytes. Check the path."
        )
    source = script.read_bytes()
    try:
        statements = ast.parse(source, script, feature_version=IMAGE_PYTHON).body
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{script} is not valid Python: {error}. Correct it.") from error
    functions = [node for node in statements if isinstance(node, ast.FunctionDef)]
    if not any(function.name == "main" and function.args.args for function in functions):
        raise InputError(f"{script} has no function main(job), which the job would call. Add one.")
    return source


def pack(work: Mapping[str, bytes]) -> bytes:
    """Return a .tar.gz of the package and the files of `work`. It holds no time or user name."""
    files = {
        path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in _modules(PACKAGE)
    }
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for name, content in sorted({**files, **work}.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def unpack(packed: bytes, folder: Path, source: object) -> None:
    """Write the regular files of the archive from `source` into `folder`, and nowhere else."""
    try:
        # Decompressed first, so that the checksum is tested before any file is written.
        with tarfile.open(fileobj=io.BytesIO(gzip.decompress(packed)), mode="r:") as archive:
            for member in archive:
                target = (folder / member.name).resolve()
                if not target.is_relative_to(folder.resolve()):
                    raise InputError(
                        f"The file {member.name!r} of {source} lies outside its folder."
                    )
                if member.isfile() and (content := archive.extractfile(member)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content.read())
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{source} is cut short or damaged ({error}).") from error


def unpack_work(job_folder: Path, folder: Path) -> None:
    """Unpack the archive that a job's folder keeps."""
    try:
        unpack((job_folder / ARCHIVE).read_bytes(), folder, job_folder / ARCHIVE)
    except (InputError, FileNotFoundError) as error:
        raise InputError(f"{error} Restore it from a copy, or submit the job again.") from error


def _modules(package: Path) -> Iterator[Path]:
    """Only what Python can import, which leaves out caches, editors' copies and stray data."""
    for path in package.iterdir():
        if path.name.isidentifier() and (path / "__init__.py").is_file():
            yield from _modules(path)
        elif path.suffix == ".py" and path.stem.isidentifier():
            yield path
