"""What is shipped, and what it tells people to install."""

import re
import shutil
import tarfile
import zipfile
from pathlib import PurePath

import pytest

from tests.release.environments import ROOT, uv

# The name is not ours on PyPI, so such a command could fetch a stranger's package.
BY_NAME = re.compile(
    r"kernel[-_]ext\["
    r"|\b(?:pip3?|pipx|uv|uv tool|poetry|conda|mamba) (?:install|add)(?: [^\s`#]+)*? \\?['\"]?"
    r"kernel[-_]ext(?![\w/-]| @)"
    r"|\buvx kernel[-_]ext"
)
SHIPPED = "kernel_ext widgets jupyter-config"
NO_CACHES = shutil.ignore_patterns("__pycache__", ".*")


@pytest.mark.parametrize(
    ("text", "is_by_name"),
    [
        ("pip install kernel-ext", True),
        ("%pip install -U pandas 'kernel_ext>=0.2'", True),
        ('"uv add \\"kernel-ext\\""', True),
        ("It comes with `kernel-ext[mcp]`.", True),
        ('pip install ".[mcp]"  # in a clone of kernel-ext', False),
        ("pip install ./kernel-ext dist/kernel_ext-0.2.0.tar.gz", False),
    ],
)
def test_the_guard_knows_a_name_from_a_path(text, is_by_name):
    assert bool(BY_NAME.search(text)) == is_by_name


def test_nothing_says_to_install_it_by_name():
    folders = [*SHIPPED.split(), "benchmarks", "docs", "notebooks", "scripts"]
    files = [ROOT / "README.md", *(file for name in folders for file in (ROOT / name).rglob("*"))]
    found = [
        f"{file.relative_to(ROOT)}: {match[0]}"
        for file in files
        if file.is_file() and file.suffix not in (".png", ".pyc")
        for match in BY_NAME.finditer(file.read_text(errors="replace"))
    ]
    assert found == []


@pytest.mark.install
def test_the_sdist_and_its_wheel_hold_the_sources_and_nothing_else(tmp_path):
    clone = tmp_path / "clone"
    for name in SHIPPED.split():
        shutil.copytree(ROOT / name, clone / name, ignore=NO_CACHES)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    sources = {str(file.relative_to(clone)) for file in clone.rglob("*") if file.is_file()}
    for stray in (".env", "data/patients.csv", "jupyter-config/__pycache__/config.pyc"):
        (clone / stray).parent.mkdir(exist_ok=True)
        (clone / stray).touch()
    uv("build", "--out-dir", tmp_path, clone)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        assert {name.partition("/")[2] for name in sdist.getnames()} == sources | {"PKG-INFO"}
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        held = [PurePath(name).name for name in wheel.namelist() if ".dist-info/" not in name]
    needed = [PurePath(name).name for name in sources - {"widgets/deno.json"} if "/" in name]
    assert sorted(held) == sorted(needed)
