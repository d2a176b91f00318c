"""Keep every test, doctests included, offline and away from the user's own files."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

NOWHERE = "http://127.0.0.1:9"
SHARED = Path(__file__).parent.parent / "shared"

# Modules that cannot be imported without an extra, so neither can their doctests be collected.
EXTRAS = {"torch.py": "torch", "model/symbolic.py": "pyoperon", "estimators/formula.py": "pyoperon"}
collect_ignore = [f"braket_evqkan/{path}" for path, needs in EXTRAS.items() if not find_spec(needs)]

for name in [name for name in os.environ if name.startswith(("AWS_", "BRAKET_", "EVQKAN_"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL=NOWHERE,
    AWS_ENDPOINT_URL_BRAKET=NOWHERE,
    BRAKET_PRICE_OFFERS_URL=NOWHERE,
    MPLBACKEND="Agg",
    # Test workers already use every core.
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EVQKAN_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def shared_file():
    """Find a real table or capability document kept beside the checkout, or skip the test."""

    def find(name):
        if not (SHARED / name).exists():
            pytest.skip(f"{name} is not beside the checkout")
        return SHARED / name

    return find
