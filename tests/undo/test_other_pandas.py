"""The tests of undo once more, with what the main environment lacks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.release.test_installs import uv

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

TESTS = ("test_random_turns.py", "test_lines.py", "test_limits.py")


@pytest.mark.parametrize(
    ("packages", "proof"),
    [
        (["pandas<3", "pytz", "tzdata"], "pd.__version__.startswith('2.')"),
        (["pyarrow"], "pd.Series(['a']).dtype.storage == 'pyarrow'"),
    ],
    ids=["pandas 2", "strings in arrow"],
)
def test_undo_holds(tmp_path, packages, proof):
    uv("pip", "install", "--python", sys.executable, "--target", tmp_path, "--no-deps", *packages)
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST")}
    variables["PYTHONPATH"] = str(tmp_path)
    paths = [Path(__file__).with_name(name) for name in TESTS]
    for words in (
        ["-c", f"import pandas as pd; assert {proof}"],
        ["-m", "pytest", "-q", "--undos=10", *paths],
    ):
        done = subprocess.run(
            [sys.executable, *words], env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
