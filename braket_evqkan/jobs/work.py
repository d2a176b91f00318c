"""What a job computes, and the archive that carries it there with this package's source."""

import ast
import gzip
import io
import json
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from hashlib import sha256
from math import isinf
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import JsonValue, model_validator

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
from braket_evqkan.runs.experiment import Experiment, PredictionExperiment
from braket_evqkan.runs.setup import DeviceSetup
from braket_evqkan.training.device.experiment import TrainingExperiment

PACKAGE = Path(__file__).parent.parent
ENTRY_MODULE = "braket_evqkan.jobs.entry"
ARCHIVE = "source.tar.gz"
WORK, SCRIPT, CAPABILITIES = "work.json", "job_script.py", "capabilities.json"
MAX_CELLS = 20_000_000
MAX_SCRIPT_BYTES = 1_000_000
IMAGE_PYTHON = (3, 12)

JobKind = Literal["prediction", "training"]


class _StoredColumn(Stored):
    name: str | int | float | None
    kind: Literal["number", "date", "category", "mixed"]
    values: list[Any]

    @classmethod
    def of(cls, name: object, column: pd.Series) -> Self:
        kind: Any = {"f": "number", "M": "date"}.get(column.dtype.kind, "mixed")
        if isinstance(column.dtype, pd.CategoricalDtype):
            kind = "category"
        values, numeric = column.tolist(), isinstance(column.dtype, np.dtype)
        if not (numeric and column.dtype.kind in "biuf" and np.isfinite(column).all()):
            cells = zip(values, column.isna().tolist(), strict=True)
            values = [None if missing else _plain(cell) for cell, missing in cells]
        return cls(name=_plain(name), kind=kind, values=values)

    def to_series(self) -> pd.Series:
        cells = pd.Series(self.values, dtype=object)
        if self.kind == "number":
            return cells.astype(float)
        if self.kind == "date":
            return pd.to_datetime(cells, format="ISO8601", utc=True)
        if self.kind == "category":
            return cells.astype("category")
        # Beside a missing cell, whole numbers would become floats.
        return cells if cells.isna().any() else cells.infer_objects()


class _StoredIndex(Stored):
    name: str | int | float | None
    values: list[int]


class StoredTable(Stored):
    """A table as JSON that means the same under every version of pandas, to the last digit.

    `reading` says how its file was read. `array` marks a table that was given without names, and
    `flat` one that had a single axis.

    >>> StoredTable.of(pd.DataFrame({"x": [0.5, None], "label": [3, 7]})).to_frame()
         x  label
    0  0.5      3
    1  NaN      7
    """

    index: _StoredIndex
    columns: list[_StoredColumn]
    reading: dict[str, JsonValue]
    array: bool = False
    flat: bool = False

    @model_validator(mode="after")
    def _is_rectangular(self) -> Self:
        if any(len(column.values) != len(self.index.values) for column in self.columns):
            raise ValueError("its columns differ in length")
        return self

    @classmethod
    def of(cls, table: Data) -> Self:
        """Keep the cells, their types and an index of whole numbers, such as a file's lines."""
        with as_input_errors():
            frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
        if frame.size > MAX_CELLS:
            raise InputError(
                f"The table has {frame.size:,} cells, and a job takes at most {MAX_CELLS:,}. "
                "Submit it in parts."
            )
        numbered = frame.index.dtype.kind in "iu" and frame.index.is_unique
        index = frame.index if numbered else pd.RangeIndex(len(frame))
        reading = {name: frame.attrs.get(name) for name in ("decimal", "dates", "missing", "width")}
        return cls(
            index=_StoredIndex(name=_plain(index.name), values=index.tolist()),
            columns=[_StoredColumn.of(name, cells) for name, cells in frame.items()],
            reading=json.loads(json.dumps({name: how for name, how in reading.items() if how})),
            array=not isinstance(table, pd.DataFrame | pd.Series),
            flat=np.ndim(table) == 1,
        )

    def to_frame(self) -> pd.DataFrame:
        index = pd.Index(self.index.values, dtype=int, name=self.index.name)
        cells = {number: column.to_series() for number, column in enumerate(self.columns)}
        frame = pd.DataFrame(cells, range(len(index)))
        frame.index, frame.columns = index, [column.name for column in self.columns]
        frame.attrs = dict(self.reading)
        return frame

    def as_given(self) -> pd.DataFrame | pd.Series | np.ndarray:
        table = self.to_frame().iloc[:, 0] if self.flat else self.to_frame()
        return table.to_numpy().copy() if self.array else table


def _plain(value: Any) -> Any:
    """A number, a truth value or None as it is, and anything else as its text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    is_json = value is None or isinstance(value, int | float)
    return value if is_json and not (isinstance(value, float) and isinf(value)) else str(value)


class _NewModel(Stored):
    """An estimator that is trained from scratch in the job."""

    task: Literal["regression", "classification"]
    settings: dict[str, JsonValue]


class _WorkFile(Document):
    KIND = "job"
    MAX_BYTES = 2 * 2**30
    FIX = "Submit the job again."

    kind: JobKind
    options: dict[str, JsonValue]
    model: dict[str, Any]
    X: StoredTable
    y: StoredTable | None


@dataclass(frozen=True, eq=False)
class Work:
    """`model`, `X` and `y` are read back from `file`, so a price is of what the job will see."""

    file: _WorkFile
    script: bytes | None = None
    capabilities: str | None = None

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
        file = _WorkFile(
            kind="training" if tuning else "prediction",
            options=json.loads(json.dumps(asdict(options) | (asdict(tuning) if tuning else {}))),
            model=stored_model,
            X=StoredTable.of(rows),
            y=None if y is None else StoredTable.of(y),
        )
        return cls(file, _read_script(script) if script else None, capabilities)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the files of an unpacked archive."""
        script, capabilities = folder / SCRIPT, folder / CAPABILITIES
        return cls(
            _WorkFile.read(folder / WORK),
            script.read_bytes() if script.exists() else None,
            capabilities.read_text("utf-8") if capabilities.exists() else None,
        )

    def files(self) -> dict[str, bytes]:
        files = {
            WORK: self.file.text().encode(),
            SCRIPT: self.script,
            CAPABILITIES: self.capabilities.encode() if self.capabilities else None,
        }
        return {name: content for name, content in files.items() if content}

    @property
    def kind(self) -> JobKind:
        return self.file.kind

    @property
    def keywords(self) -> dict[str, Any]:
        """The options, as `model.run` or `model.tune` takes them."""
        unused = UNSUPPORTED if self.kind == "training" else ()
        return {name: value for name, value in self.file.options.items() if name not in unused}

    @cached_property
    def model(self) -> Estimator:
        if "params" in (body := self.file.model):
            return estimator_of(ModelFile.parse(body, "The job's model").model)
        new = _NewModel.parse(body, "The job's model")
        return ESTIMATORS[new.task](**new.settings)  # type: ignore[arg-type]

    @cached_property
    def X(self) -> Any:
        return self.file.X.as_given()

    @cached_property
    def y(self) -> Any:
        return None if self.file.y is None else self.file.y.as_given()

    def experiment(self, payment: Payment) -> PredictionExperiment | TrainingExperiment:
        """The plan that the job will make, as far as the device is known offline."""
        options = pick(RunOptions, self.keywords)
        if self.capabilities:
            profile = Profile.from_capabilities(self.capabilities, name=str(options.device))
            setup = DeviceSetup(apply_terms(profile, payment), options)
        else:
            setup = DeviceSetup.resolve(options, payment)
        if self.kind == "prediction":
            return self.model.experiment_to_run(self.X, setup)
        return self.model.experiment_to_tune(
            self.X, self.y, pick(TuneOptions, self.keywords), setup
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
        settings = json.loads(json.dumps(model.get_params(), default=_plain))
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
