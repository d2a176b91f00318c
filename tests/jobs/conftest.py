import numpy as np
import pandas as pd
import pytest

from braket_evqkan import EVQKANRegressor
from tests.fake_aws.jobs import FakeJobs, Image


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def service(aws, image):
    service = FakeJobs(aws, image)
    yield service
    service.close()


@pytest.fixture(scope="session")
def table():
    generator = np.random.default_rng(0)
    size, kind = generator.uniform(1, 9, 24), generator.choice(["oak", "elm"], 24)
    height = 3 * np.sqrt(size) + (kind == "oak")
    owner = [f"person {number}" for number in range(24)]
    return pd.DataFrame({"owner": owner, "size": size, "kind": kind, "height": height})


@pytest.fixture(scope="session")
def model(table):
    estimator = EVQKANRegressor(n_qubits=2, n_splines=4, max_iter=10)
    return estimator.fit(table[["size", "kind"]], table["height"])
