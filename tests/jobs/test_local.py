import pytest

from braket_evqkan.cli.main import main
from braket_evqkan.cost.ledger import Ledger
from braket_evqkan.errors import InputError
from braket_evqkan.jobs import list_jobs, prediction_job
from braket_evqkan.jobs.job import JobError
from braket_evqkan.jobs.work import pack

# Neither attempt runs the network, which a fresh copy of the package would have to compile.
SPEND_THEN_SAVE = """
import braket_evqkan
from braket_evqkan.devices.aws import describe_device, open_session
from braket_evqkan.devices.catalog import ARNS

def main(job):
    print("Running", braket_evqkan.__file__)
    if not job.checkpoint.exists():
        job.checkpoint.touch()
        describe_device(open_session(ARNS["ionq"]), ARNS["ionq"])
    job.save_model(job.model)
"""


def test_a_local_job_runs_the_archive_cannot_reach_aws_and_resumes(
    aws, model, table, tmp_path, capsys
):
    (tmp_path / "script.py").write_text(SPEND_THEN_SAVE)
    with pytest.raises(JobError, match=r"(?s)is FAILED.*No usable AWS credentials.*job resume"):
        prediction_job(model, table, script=tmp_path / "script.py").run_locally()
    assert not aws.calls

    (job,) = list_jobs()
    path = job.folder / "source.tar.gz"
    archive = path.read_bytes()
    for damaged, message in (
        (archive[:5000], "cut short or damaged"),
        (pack({"work.json": b"{"}), "is FAILED"),
    ):
        path.write_bytes(damaged)
        assert main(["job", "resume", job.id]) == 1
        assert message in capsys.readouterr().err
    path.write_bytes(archive)
    result = job.resume().result()
    assert result.model.fingerprint() == model.fingerprint()
    assert (result.cost, result.status.attempts) == (0, 3)
    assert job.logs().count(f"Running {job.folder / 'code'}") == 2
    assert "Traceback" not in job.logs()
    assert not Ledger().runs()
    with pytest.raises(JobError, match="has completed"):
        job.resume()


@pytest.mark.parametrize(("device", "free"), [("ionq", "emulator:ionq"), ("sv1", "local")])
def test_a_local_job_refuses_a_paid_device(model, table, device, free):
    with pytest.raises(InputError, match=f"never spends.*device='{free}',"):
        prediction_job(model, table, device=device, max_cost=10_000).run_locally()
    assert not list_jobs()
