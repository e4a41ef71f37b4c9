"""Making virtual environments outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def uv(*words):
    done = subprocess.run(
        [sys.executable, "-m", "uv", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def find_python(minors):
    """The first of these versions of Python 3 that is at hand, or else the one that is running."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    for name in (f"python3.{minor}" for minor in minors):
        for found in filter(None, (shutil.which(name), *pyenv.glob(f"versions/*/bin/{name}"))):
            if subprocess.run([found, "-V"], capture_output=True).returncode == 0:
                return found
    return sys.executable
