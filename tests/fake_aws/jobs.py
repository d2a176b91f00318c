"""Amazon Braket's job routes. A job's archive runs in a process that has only libraries."""

import io
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from pathlib import Path

from moto.core import DEFAULT_ACCOUNT_ID
from moto.iam.models import iam_backends
from moto.logs.models import logs_backends
from moto.s3.models import s3_backends

from tests.fake_aws.rules import AwsError, require
from tests.fake_aws.service import LostReply

HOURLY = {"ml.m5.large": Fraction("0.115"), "ml.m5.xlarge": Fraction("0.23")}
LOG_GROUP = "/aws/braket/jobs"
# Installed here, and not to be counted on in the job image.
ABSENT = re.compile(r"braket_evqkan|autograd|chardet|clevercsv|openpyxl|tqdm|moto")


class Image:
    """An interpreter and its libraries: this one's, or those of `$JOB_IMAGE_PYTHON`.

    Every job is unpacked at one path, so that Numba compiles its kernels only once.
    """

    def __init__(self, folder):
        self.folder, self.libraries = folder, folder / "libraries"
        self.python = os.environ.get("JOB_IMAGE_PYTHON", sys.executable)
        installed = sysconfig.get_path("purelib")
        if self.python != sys.executable:
            ask = [self.python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
            installed = subprocess.check_output(ask, text=True).strip()
        self.libraries.mkdir()
        for path in Path(installed).iterdir():
            if not ABSENT.match(path.name):
                (self.libraries / path.name).symlink_to(path)


@dataclass
class FakeJob:
    arn: str
    request: dict
    created: datetime
    status: str = "QUEUED"
    facts: dict = field(default_factory=dict)
    process: subprocess.Popen | None = None

    @property
    def region(self):
        return self.arn.split(":")[3]


class FakeJobs:
    """A job stays queued until `start` or `run`. One that has started is billed for `minutes`."""

    def __init__(self, aws, image):
        self.aws, self.image, self.jobs = aws, image, []
        self.minutes = 3
        self.lost_replies = 0
        self.honours_tokens = True
        self.unmirrored = ()  # Names of checkpoint files that never reach S3.
        self._disk = image.folder / "disk"
        self.role = _iam().create_role(
            "AmazonBraketJobsExecutionRole", "{}", "/service-role/", None, "", [], None
        )
        aws.route("POST", "/job", self.create_job)
        aws.route("POST", "/jobs", self.search_jobs)
        aws.route("GET", "/job/(.+)", self.get_job)
        aws.route("PUT", "/job/(.+)/cancel", self.cancel_job)

    def create_job(self, call):
        request = call.body
        same = [job for job in self.jobs if job.request["clientToken"] == request["clientToken"]]
        if same and self.honours_tokens:
            require(same[0].request == request, "This token came with another request")
        else:
            self._check(call)
            arn = f"arn:aws:braket:{call.region}:{DEFAULT_ACCOUNT_ID}:job/{uuid.uuid4()}"
            same = [FakeJob(arn, request, self.aws.clock.now())]
            self.jobs += same
        if self.lost_replies:
            self.lost_replies -= 1
            raise LostReply
        return {"jobArn": same[0].arn}

    def search_jobs(self, call):
        (rule,) = call.body["filters"]
        require((rule["name"], rule["operator"]) == ("jobName", "EQUAL"), "Unsupported filter")
        named = [job for job in self.jobs if [job.request["jobName"]] == rule["values"]]
        mine = [
            job for job in named if job.region == call.region and self.aws.is_listed(job.created)
        ]
        return {"jobs": [{"jobArn": job.arn, "jobName": job.request["jobName"]} for job in mine]}

    def get_job(self, call, arn):
        job = self._job(call, arn)
        queue = {"queue": "JOBS_QUEUE", "position": "1" if job.status == "QUEUED" else "None"}
        return job.request | job.facts | {"jobArn": arn, "status": job.status, "queueInfo": queue}

    def cancel_job(self, call, arn):
        """It leaves the job's tasks alone: AWS promises no more than to try."""
        job = self._job(call, arn)
        if job.status not in ("QUEUED", "RUNNING"):
            raise AwsError("ConflictException", f"The job is {job.status}", 409)
        self.end("CANCELLED", job)
        return {"jobArn": arn, "cancellationStatus": "CANCELLING"}

    def start(self):
        """Start the last job's process."""
        job, disk = self.jobs[-1], self._disk
        request, script = job.request, job.request["algorithmSpecification"]["scriptModeConfig"]
        shutil.rmtree(disk, ignore_errors=True)
        with tarfile.open(fileobj=io.BytesIO(read(script["s3Uri"]))) as archive:
            archive.extractall(disk / "code", filter="data")
        for channel in request["inputDataConfig"]:
            uri = channel["dataSource"]["s3DataSource"]["s3Uri"]
            _download(uri, disk / "input" / channel["channelName"])
        _download(request["checkpointConfig"]["s3Uri"] + "/", disk / "checkpoints")
        (disk / "results").mkdir()
        bucket = _split(request["outputDataConfig"]["s3Path"])[0]
        variables = {
            "JOB_NAME": request["jobName"],
            "JOB_TOKEN": job.arn,
            "DEVICE_ARN": request["deviceConfig"]["device"],
            "INPUT_DIR": disk / "input",
            "CHECKPOINT_DIR": disk / "checkpoints",
            "JOB_RESULTS_DIR": disk / "results",
            "OUT_S3_BUCKET": bucket,
            "TASK_RESULTS_S3_URI": f"s3://{bucket}/jobs/{request['jobName']}/tasks",
            "SCRIPT_ENTRY_POINT": script["entryPoint"],
        }
        passed = ("AWS_", "BRAKET_", "OMP_", "OPENBLAS_", "NUMBA_")
        environment = {name: text for name, text in os.environ.items() if name.startswith(passed)}
        environment |= {f"AMZN_BRAKET_{name}": str(text) for name, text in variables.items()}
        environment |= {"AWS_DEFAULT_REGION": job.region, "HOME": str(disk)}
        environment["NUMBA_CACHE_DIR"] = str(self.image.folder / "numba")
        launcher = Path(__file__).with_name("job_launcher.py")
        paths = [launcher, self.image.libraries, disk / "code", disk / "failure"]
        with (disk / "log").open("w") as log:
            command = [self.image.python, "-I", "-S", *paths]
            job.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        job.status = "RUNNING"

    def run(self):
        """Run the last job to its end."""
        job = self.jobs[-1]
        if not job.process:
            self.start()
        self.end("FAILED" if job.process.wait(timeout=600) else "COMPLETED")

    def run_until(self, condition):
        """Start the last job, and return as soon as `condition()` holds."""
        self.start()
        while not condition():
            assert self.jobs[-1].process.poll() is None, (self._disk / "log").read_text()
            time.sleep(0.02)

    def end(self, status, job=None, event=None):
        """End a job. One with no process is taken to have started, unless it is cancelled."""
        job = job or self.jobs[-1]
        if job.process:
            job.process.kill()
            job.process.wait()
            self._upload(job, status)
        now = datetime.now(UTC)
        job.facts |= {"endedAt": now.isoformat(), "events": [{"eventType": event or status}]}
        if job.process or status != "CANCELLED" or event:
            started = now - timedelta(minutes=self.minutes, seconds=-20)
            job.facts["startedAt"] = started.isoformat()
            hourly = HOURLY[job.request["instanceConfig"]["instanceType"]]
            self.aws.charges.append(hourly * self.minutes / 60)
        job.status = status

    def close(self):
        for job in self.jobs:
            if job.process:
                job.process.kill()
                job.process.wait()

    def _upload(self, job, status):
        request, disk = job.request, self._disk
        for path in (disk / "checkpoints").rglob("*"):
            if path.is_file() and path.name not in self.unmirrored:
                name = path.relative_to(disk / "checkpoints").as_posix()
                write(f"{request['checkpointConfig']['s3Uri']}/{name}", path.read_bytes())
        if status != "CANCELLED":
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w:gz") as archive:
                archive.add(disk / "results", ".")
            write(f"{request['outputDataConfig']['s3Path']}/output/model.tar.gz", packed.getvalue())
        if (disk / "failure").exists():
            job.facts["failureReason"] = f"AlgorithmError: {(disk / 'failure').read_text()}"[:1024]
        logs = logs_backends[DEFAULT_ACCOUNT_ID][job.region]
        stream = f"{request['jobName']}/{job.arn.split('/')[-1]}/algo-1"
        logs.ensure_log_group(LOG_GROUP)
        logs.create_log_stream(LOG_GROUP, stream)
        lines, now = (disk / "log").read_text().splitlines(), int(1000 * time.time())
        events = [{"timestamp": now, "message": line} for line in lines]
        logs.put_log_events(LOG_GROUP, stream, events)

    def _check(self, call):
        request, device = call.body, call.body["deviceConfig"]["device"]
        require(re.fullmatch(r"[a-zA-Z0-9](-*[a-zA-Z0-9])*", request["jobName"]), "Bad name")
        require(max(len(request["jobName"]), len(request["clientToken"])) <= 50, "Name too long")
        require(request["roleArn"] in [role.arn for role in _iam().get_roles()], "No such role")
        require(request["stoppingCondition"]["maxRuntimeInSeconds"] <= 432_000, "Runtime too long")
        require(request["instanceConfig"]["instanceType"] in HOURLY, "No such instance type")
        image = request["algorithmSpecification"]["containerImage"]["uri"]
        require(f".ecr.{call.region}." in image, "The image is in another region")
        if not re.fullmatch(r"local:[\w.-]+/[\w.-]+", device):
            require(self.aws.get_device(call, device)["deviceStatus"] == "ONLINE", "Not online")
        source = request["algorithmSpecification"]["scriptModeConfig"]["s3Uri"]
        require(read(source), "There is no source archive")
        region = _s3().get_bucket(_split(source)[0]).region_name
        require(region == call.region, "The bucket is in another region")

    def _job(self, call, arn):
        for job in self.jobs:
            if job.arn == arn and job.region == call.region:
                return job
        raise AwsError("ResourceNotFoundException", f"Job '{arn}' not found", 404)


def read(uri):
    key = _s3().get_object(*_split(uri))
    return key and key.value


def write(uri, content):
    _s3().put_object(*_split(uri), content)


def _download(prefix, folder):
    bucket, start = _split(prefix)
    folder.mkdir(parents=True)
    for key in list(_s3().get_bucket(bucket).keys):
        if key.startswith(start):
            path = folder / key[start.rfind("/") + 1 :]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(read(f"s3://{bucket}/{key}"))


def _split(uri):
    return uri.removeprefix("s3://").split("/", 1)


def _s3():
    return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


def _iam():
    return iam_backends[DEFAULT_ACCOUNT_ID]["aws"]
