"""What a job computes: a model, its rows, the options and perhaps a script, held as JSON."""

import ast
import json
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from braket_evqkan.cost.batching import Workload
from braket_evqkan.cost.payment import Payment, apply_terms
from braket_evqkan.devices.profile import DEVICE_NAMES, Profile, find_profile
from braket_evqkan.errors import InputError
from braket_evqkan.estimators.inputs import as_input_errors, as_table
from braket_evqkan.estimators.loading import ESTIMATORS, Estimator, estimator_of
from braket_evqkan.files import PathLike, read_document
from braket_evqkan.jobs.frames import frame_from_json, frame_to_json, plain
from braket_evqkan.model.file import ModelFile
from braket_evqkan.runs.options import RunOptions, pick
from braket_evqkan.runs.plan import Plan
from braket_evqkan.runs.schedule import DeviceSetup
from braket_evqkan.tables import Schema
from braket_evqkan.tables.names import find_columns
from braket_evqkan.training.device.options import UNSUPPORTED, TuneOptions

VERSION = 1
WORK, SCRIPT, CAPABILITIES = "work.json", "job_script.py", "capabilities.json"
MAX_BYTES = 2 * 2**30
MAX_SCRIPT_BYTES = 1_000_000
IMAGE_PYTHON = (3, 12)


@dataclass(frozen=True, eq=False)
class Work:
    """`model`, `X` and `y` are read back from `document`, so a price is of what the job sees."""

    document: dict[str, Any]
    script: bytes | None = None
    capabilities: str | None = None

    @classmethod
    def describe(
        cls, model: Estimator, X: Any, y: Any, keywords: dict[str, Any], script: PathLike | None
    ) -> "Work":
        """Prediction if `y` is None, otherwise training."""
        kinds = (RunOptions,) if y is None else (TuneOptions, RunOptions)
        known = [field.name for kind in (*kinds, Payment) for field in fields(kind)]
        if unknown := sorted(set(keywords).difference(known)):
            raise InputError(
                f"There is no option {unknown[0]!r}. The options are {', '.join(known)}."
            )
        parsed: list[Any] = [pick(kind, keywords) for kind in kinds]
        if not isinstance(keywords.get("device", ""), str):
            raise InputError("A job cannot take a simulator of your own along. Name a device.")
        options = {name: value for part in parsed for name, value in asdict(part).items()}
        profile, capabilities = find_profile(options["device"]), None
        if profile.kind == "emulator" and profile.name not in DEVICE_NAMES:
            options["device"], capabilities = f"emulator:{CAPABILITIES}", profile.document
        document = {
            "format": "braket-evqkan job",
            "version": VERSION,
            "kind": "prediction" if y is None else "training",
            "options": options,
            **_model_and_rows(model, X, may_be_new=y is not None),
            "y": None if y is None else _targets(y),
        }
        return cls(document, _read_script(script) if script else None, capabilities)

    @classmethod
    def read(cls, folder: Path) -> "Work":
        """Read the files of an unpacked archive."""
        script, capabilities = folder / SCRIPT, folder / CAPABILITIES
        return cls(
            read_document(folder / WORK, "job", VERSION, max_bytes=MAX_BYTES),
            script.read_bytes() if script.exists() else None,
            capabilities.read_text("utf-8") if capabilities.exists() else None,
        )

    def files(self) -> dict[str, bytes]:
        files = {
            WORK: json.dumps(self.document, allow_nan=False).encode(),
            SCRIPT: self.script,
            CAPABILITIES: self.capabilities.encode() if self.capabilities else None,
        }
        return {name: content for name, content in files.items() if content}

    @property
    def kind(self) -> str:
        return self.document["kind"]

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of `run` or `tune`. Training is refused if it sets one of a run's alone."""
        unused = UNSUPPORTED if self.kind == "training" else ()
        return {
            name: value for name, value in self.document["options"].items() if name not in unused
        }

    @cached_property
    def model(self) -> Estimator:
        body = self.document["model"]
        if "params" in body:
            return estimator_of(ModelFile.parse(body, "The job's model").model)
        return ESTIMATORS[body["task"]](**body["settings"])

    @cached_property
    def X(self) -> pd.DataFrame:
        return frame_from_json(self.document["X"])

    @cached_property
    def y(self) -> pd.Series | pd.DataFrame | np.ndarray | None:
        if (document := self.document["y"]) is None:
            return None
        y = frame_from_json(document)
        y = y.iloc[:, 0] if document["flat"] else y
        return y if isinstance(document["columns"][0]["name"], str) else y.to_numpy().copy()

    def table_notes(self) -> list[str]:
        """What the job will make of missing cells, new categories and the like."""
        if self.model.__sklearn_is_fitted__():
            return self.model.prepare(self.X).encoded.notes
        return list(Schema.learn(self.X).notes)

    def identity(self, payment: Payment) -> str:
        """Hash all that decides which circuits the job asks for."""
        fitted = self.model.__sklearn_is_fitted__()
        model = self.model.fingerprint() if fitted else self.document["model"]
        work = [self.document | {"model": model}, self.capabilities, payment.debias]
        return sha256(json.dumps(work, sort_keys=True).encode() + (self.script or b"")).hexdigest()

    def profile(self, payment: Payment) -> Profile:
        device = self.options["device"]
        if self.capabilities:
            return apply_terms(Profile.from_capabilities(self.capabilities, name=device), payment)
        return apply_terms(find_profile(device), payment)

    def plan(self, profile: Profile, debias: bool = False) -> Workload:
        """Refuse what the job would refuse before its first circuit, and return its plan."""
        options = pick(RunOptions, self.document["options"])
        setup = DeviceSetup(profile, replace(options, native=options.native and not debias))
        plan: Plan
        if self.kind == "prediction":
            plan = self.model.plan_run(self.X, setup)
        else:
            plan = self.model.plan_tuning(self.X, self.y, pick(TuneOptions, self.options), setup)
        plan.check()
        return plan.workload


def _model_and_rows(model: Estimator, X: Any, may_be_new: bool) -> dict[str, Any]:
    if not isinstance(model, tuple(ESTIMATORS.values())):
        raise InputError(
            f"A job takes an EVQKANRegressor or an EVQKANClassifier, not {type(model).__name__}. "
            "Open a model file with braket_evqkan.load."
        )
    if may_be_new and not model.__sklearn_is_fitted__():
        settings = json.loads(json.dumps(model.get_params(), default=plain))
        body, table = {"task": model.task, "settings": settings}, pd.DataFrame(as_table(X))
    else:
        model.prepare(X)
        body, table = model.to_json(), pd.DataFrame(as_table(X))
        if model.schema_.named and all(isinstance(name, str) for name in table.columns):
            # Other columns, such as people's names, have no business on AWS.
            used = find_columns(table.columns, [column.name for column in model.schema_.columns])
            table = table.iloc[:, used]
    return {"model": body, "X": frame_to_json(table)}


def _targets(y: Any) -> dict[str, Any]:
    with as_input_errors():
        return {"flat": np.ndim(y) == 1, **frame_to_json(pd.DataFrame(y))}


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
