"""Check that jobs run with the Python and the library versions of Braket's base job image.

It installs those libraries, and nothing else, in a new environment. The tests' loopback service
then runs each job's archive there. Run it from a checkout that has the test extra installed.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).resolve().parent.parent
IMAGE_PYTHON = "3.12"
# AWS moves the image's `latest` tag: see github.com/amazon-braket/amazon-braket-containers.
IMAGE_LIBRARIES = (
    "amazon-braket-default-simulator==1.40.0",
    "amazon-braket-sdk==1.125.0",
    "boto3==1.43.72",
    "matplotlib==3.11.1",
    "numpy==2.2.6",
    "pandas==2.3.3",
    "scikit-learn==1.9.0",
    "scipy==1.18.0",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=f"python{IMAGE_PYTHON}", help="that Python's command")
    python = parser.parse_args().python
    try:
        found = subprocess.check_output([python, "--version"], text=True).strip()
    except (OSError, subprocess.CalledProcessError) as error:
        found = f"not usable ({error})"
    if not found.startswith(f"Python {IMAGE_PYTHON}."):
        parser.error(f"{python} is {found}. Name a Python {IMAGE_PYTHON} with --python.")

    with TemporaryDirectory() as folder:
        image = Path(folder, "Scripts" if os.name == "nt" else "bin", "python")
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([image, "-m", "pip", "install", "--quiet", *IMAGE_LIBRARIES], check=True)
        print(f"Running jobs on {found} with {', '.join(IMAGE_LIBRARIES)}", flush=True)
        tests = [sys.executable, "-m", "pytest", "-q", "tests/jobs/test_running.py"]
        return subprocess.call(
            tests, cwd=CHECKOUT, env=os.environ | {"JOB_IMAGE_PYTHON": str(image)}
        )


if __name__ == "__main__":
    sys.exit(main())
