"""Switching auto-loading on and off.

Auto-loading uses a start-up file of its own. A config file that listed the extension would
replace, or be replaced by, the user's own list of extensions.
"""

import os
import shutil
import sys
from pathlib import Path

from kernel_ext.values.errors import AgentError

_NAME = "50-kernel-ext.py"


def enable(user: bool) -> None:
    """Load the extension in every new kernel."""
    in_environment, in_profile = places()
    target = in_profile if user or not os.access(sys.prefix, os.W_OK) else in_environment
    package = Path(__file__).parent.parent
    # A wheel carries the folder inside the package; a checkout has it beside.
    sources = (folder / "jupyter-config" / _NAME for folder in (package, package.parent))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(next(filter(Path.exists, sources)), target)
    except OSError as error:
        raise AgentError(f"Cannot write {target}: {error.strerror}. Try `--user`.") from None
    print(f"New kernels load kernel-ext by themselves, through {target}.")


def disable() -> None:
    """Undo `enable`."""
    for path in filter(Path.exists, places()):
        try:
            path.unlink()
        except OSError as error:
            raise AgentError(f"Cannot remove {path}: {error.strerror}.") from None
    print("New kernels need `%load_ext kernel_ext`.")


def places() -> tuple[Path, Path]:
    profile = Path(os.environ.get("IPYTHONDIR") or "~/.ipython").expanduser() / "profile_default"
    return Path(sys.prefix, "etc", "ipython", "startup", _NAME), profile / "startup" / _NAME
