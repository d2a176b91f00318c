"""The `aws` fixture: Amazon Braket, S3, STS, IAM and logs on loopback."""

from functools import cache

import pytest

# The modules that wait for AWS.
WAITING = (
    "botocore.endpoint",
    "braket_evqkan.cost.bookkeeper",
    "braket_evqkan.cost.dispatch",
    "braket_evqkan.devices.aws",
)


@pytest.fixture(scope="session")
def aws_servers():
    from tests.fake_aws.server import Servers

    with Servers() as servers:
        yield servers


@pytest.fixture
def aws(aws_servers, monkeypatch):
    """A `FakeBraket` with nothing on its bill. Subprocesses reach it through the environment."""
    import botocore.session

    monkeypatch.setenv("AWS_ENDPOINT_URL", aws_servers.moto_url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_BRAKET", aws_servers.braket_url)
    # Otherwise each session reads AWS's service definitions from disk again.
    monkeypatch.setattr(botocore.session, "create_loader", _shared_loader)
    service = aws_servers.reset()
    for module in WAITING:
        monkeypatch.setattr(f"{module}.time", service.clock)
    return service


@cache
def _shared_loader(search_path):
    from botocore.loaders import create_loader

    return create_loader(search_path)
