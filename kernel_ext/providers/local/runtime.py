"""Installing llama.cpp from conda-forge, with neither conda nor a compiler."""

import asyncio
import shutil
import sys
from pathlib import Path

import rattler

from kernel_ext.providers.local.progress import downloading, report

# Without "cpu*" the solver may pick gigabytes of CUDA. On a Mac it picks Metal, which we want.
_SPEC = "llama.cpp >=9222" + ("" if sys.platform == "darwin" else " cpu*")


class _Meter(rattler.InstallerReporter):
    def __init__(self) -> None:
        self._bytes: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._bytes[download_idx] = progress

    def received(self) -> int:
        return sum(self._bytes.copy().values())


def install(prefix: Path) -> None:
    packages = prefix.with_name(f"{prefix.name}.partial")
    for leftover in (prefix, packages):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        asyncio.run(_install(prefix, packages))
    finally:
        shutil.rmtree(packages, ignore_errors=True)


async def _install(prefix: Path, packages: Path) -> None:
    report("Looking up llama.cpp on conda-forge")
    records = await rattler.solve(
        ["conda-forge"],
        [_SPEC],
        gateway=rattler.Gateway(packages / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    meter = _Meter()  # type: ignore[abstract]  # the other methods are meant to stay empty
    with downloading("llama.cpp", sum(record.size or 0 for record in records), meter.received):
        await rattler.install(records, prefix, packages, show_progress=False, reporter=meter)
