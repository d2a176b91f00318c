import io
import json
import re
import tarfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from braket_evqkan import EVQKANRegressor, estimate_cost
from braket_evqkan.cost.ledger import Ledger, RunHeader, new_run_id
from braket_evqkan.errors import EVQKANError, InputError
from braket_evqkan.jobs import open_job, prediction_job, training_job, work
from braket_evqkan.jobs.context import JobContext
from braket_evqkan.jobs.terms import TermsFile
from braket_evqkan.jobs.work import Work
from braket_evqkan.options import RunOptions, TuneOptions
from braket_evqkan.tables import Schema
from braket_evqkan.tables.stored import StoredTable


@pytest.mark.parametrize("device", ["rigetti", "ionq", "sv1", "emulator:iqm"])
@pytest.mark.parametrize("minutes", [None, 7])
def test_the_price_of_a_job_is_the_cap_that_it_needs(model, table, device, minutes):
    work = {"device": device, "shots": 400}
    estimate = estimate_cost(model, table, **work, job=True, job_minutes=minutes)
    spec = prediction_job(model, table, **work, max_minutes=minutes, max_cost=estimate.total)
    assert spec.estimate == estimate
    assert spec.preview().refusal is None


def through_json(frame):
    text = json.dumps(StoredTable.of(frame).model_dump(mode="json"), allow_nan=False)
    return StoredTable.model_validate(json.loads(text)).to_frame()


@given(st.lists(st.floats(), min_size=1))
def test_numbers_arrive_to_the_last_digit(numbers):
    np.testing.assert_array_equal(through_json(pd.DataFrame({"x": numbers}))["x"], numbers)


def test_every_kind_of_column_is_read_in_the_job_as_it_is_here():
    days = pd.date_range("2024-03-30", periods=6, freq="13h1ms", tz="Europe/Paris")
    table = pd.DataFrame(
        {
            "single": np.float32([0.1, 0.2, 0.7, 0.4, 0.9, np.nan]),
            "count": pd.array([1, None, 30, 4, 4, 60], dtype="Int64"),
            "flag": [True, False, True, True, False, False],
            "code": pd.Categorical([7, 8, 7, None, 8, 8]),
            "word": ["é", "b", None, "b", "é", "=1+1"],
            "comma": ["1,5", "2,25", "3", "4", "1.000,5", ""],
            "moment": days.where(days != days[1]),
            "day": days.date,
            "written": ["01/02/2024", "03/02/2024"] * 3,
        },
        index=pd.Index([2, 3, 5, 6, 7, 9], name="line"),
    )
    table.attrs = {"decimal": "comma", "dates": "day-first"}
    schema, arrived = Schema.learn(table), through_json(table)
    assert len(schema.columns) == table.shape[1]
    assert Schema.learn(arrived) == schema
    np.testing.assert_array_equal(schema.encode(arrived).values, schema.encode(table).values)
    assert schema.encode(arrived).notes == schema.encode(table).notes


@pytest.mark.parametrize("targets", [(), (1,), (2,)])
def test_arrays_train_in_the_job_as_they_do_here(targets):
    generator = np.random.default_rng(0)
    X, y = generator.random((8, 2)), generator.random((8, *targets))
    model = EVQKANRegressor(n_splines=np.int64(4), max_iter=2)
    sent = Work.describe(model, X, y, RunOptions(), TuneOptions())
    assert sent.estimator.fit(*sent.examples).fingerprint() == model.fit(X, y).fingerprint()
    assert sent.estimator.target_names_ == model.target_names_


def test_the_archive_holds_source_and_json_and_no_unused_column(model, table):
    packed = work.pack(Work.describe(model, table, None, RunOptions()).files())
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        others = [name for name in tar.getnames() if not name.endswith(".py")]
        sent = tar.extractfile("work.json").read()
    assert others == ["work.json"]
    assert b"person" not in sent
    assert [column["name"] for column in json.loads(sent)["X"]["columns"]] == ["size", "kind"]


def test_caches_and_stray_files_stay_at_home(tmp_path, monkeypatch):
    wanted = ["package/__init__.py", "package/inner/__init__.py", "package/inner/module.py"]
    stray = ["__pycache__/a.pyc", "inner/kernel.nbi", "requirements.txt", "keys.json", "a.pkl"]
    stray += [".ipynb_checkpoints/a.py", "scratch/a.py", "module copy.py", ".#module.py"]
    for name in [*wanted, *(f"package/{name}" for name in stray)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setattr(work, "PACKAGE", tmp_path / "package")
    with tarfile.open(fileobj=io.BytesIO(work.pack({}))) as tar:
        assert tar.getnames() == wanted


def test_a_downloaded_archive_cannot_write_outside_its_folder(tmp_path):
    with pytest.raises(InputError, match="outside its folder"):
        work.unpack(work.pack({"../escaped": b"x"}), tmp_path / "output", "It")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_minutes": 7201}, "max_minutes must be a whole number from 1 to 7,200"),
        ({"instance": "m5.large"}, "instance must look like ml.m5.large"),
        ({"instance": "ml.p3.2xlarge"}, "No price is known for the instance"),
        ({"role_arn": "admin"}, "role_arn must look like"),
        ({"s3_folder": "s3://amazon-braket-lab/a/../b"}, "takes no folder that has"),
        ({"resume": None}, "resume must be"),
        ({"device": "rigetti", "debias": True}, "Only IonQ"),
        ({"device": "emulator:absent.json"}, "no file 'absent.json'"),
        ({"keep": ["name"]}, "no column 'name'"),
        ({"script": "absent.py"}, "not a Python file"),
    ],
)
def test_bad_options_are_refused_before_anything_is_packed(model, table, keywords, message):
    with pytest.raises(InputError, match=message):
        prediction_job(model, table, **keywords)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def main(job:\n", "not valid Python"),
        ("def main():\n    pass\n", r"no function main\(job"),
    ],
)
def test_a_script_that_could_not_start_is_refused(model, table, tmp_path, source, message):
    (tmp_path / "script.py").write_text(source)
    with pytest.raises(InputError, match=message):
        prediction_job(model, table, script=tmp_path / "script.py")


def test_what_the_job_would_refuse_once_started_is_refused_here(model, table):
    with pytest.raises(EVQKANError, match="would survive postselection"):
        prediction_job(model, table, device="sv1", shots=2, synthesis="compact")
    with pytest.raises(EVQKANError, match="would survive postselection"):
        training_job(model, table, table["height"], device="local", shots=2)


def test_bad_rows_and_models_are_refused(model, table, monkeypatch):
    with pytest.raises(InputError, match="no column 'size'"):
        prediction_job(model, table[["kind"]])
    with pytest.raises(InputError, match="inconsistent numbers"):
        training_job(model, table, table["height"].head(3))
    with pytest.raises(InputError, match="needs the targets"):
        training_job(model, table, None)
    with pytest.raises(InputError, match=r"not str\. Open a model file"):
        prediction_job("model.json", table)
    with pytest.raises(InputError, match="There is no job 'x'"):
        open_job("x")
    monkeypatch.setattr("braket_evqkan.tables.stored.MAX_CELLS", 10)
    with pytest.raises(InputError, match="48 cells"):
        prediction_job(model, table)


def test_a_file_that_vanishes_from_the_checkpoints_does_not_fail_a_job(
    model, table, tmp_path, monkeypatch
):
    for name in ("JOB_RESULTS", "CHECKPOINT", "INPUT"):
        monkeypatch.setenv(f"AMZN_BRAKET_{name}_DIR", str(tmp_path))
    (tmp_path / "terms").mkdir()
    TermsFile(job=new_run_id(), payment=None).write(tmp_path / "terms" / "terms.json")
    job = JobContext(Work.describe(model, table, None, RunOptions()))
    run = Ledger(tmp_path / "ledger").create(job.id, RunHeader(device="ionq"))
    (run.folder / "run.json.sagemaker-uploading").symlink_to("gone")
    job.finish()
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["run.json"]
    assert (tmp_path / "summary.json").exists()


@pytest.mark.parametrize(("chip", "seconds"), [("Forte-Enterprise-1", 0.033), ("Forte-1", 0.049)])
def test_a_jobs_runtime_allows_for_the_gate_times_of_ions(table, chip, seconds):
    """Those are the times of a shot on twelve sites, if its gates run one after another."""
    device = f"arn:aws:braket:us-east-1::device/qpu/ionq/{chip}"
    model = EVQKANRegressor().untrained(table[["size"]], table["height"])
    work = {"job": True, "job_minutes": 1, "shots": 1_000_000}
    estimate = estimate_cost(model, table, device, **work)
    minutes = re.search(r"may need ([\d,]+) minutes", str(estimate))[1].replace(",", "")
    assert seconds < (60 * int(minutes) - 115 * estimate.tasks) / estimate.shots < 2 * seconds
