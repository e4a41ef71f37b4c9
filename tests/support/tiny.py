"""The real tiny model, for tests marked `model`. It is downloaded once, into the user's cache."""

import os
import sys
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import anyio
import pytest

from kernel_ext.providers.local import LocalModels
from kernel_ext.providers.local.files import ModelFiles
from kernel_ext.providers.local.store import Store
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError

# Taken at import, before any fixture gives a test a home or a cache of its own.
_USER = Environment(str(Path.cwd()), sys.executable, dict(os.environ))
CACHE_FOLDER = str(Store.of(_USER).folder)
# Threads that share their cores with other tests would spend most of their time spinning.
SETTINGS = {"cache_folder": CACHE_FOLDER, "server_arguments": ["--threads", "1"]}


@cache
def _download():
    """Give the launch, or the error of a download that failed. Any other fault fails the test."""
    said = []
    try:
        return anyio.run(ModelFiles("tiny", _USER).fetch, said.append)
    except AgentError as error:
        if said and said[-1].startswith(("Looking up", "Downloading")):
            return error
        raise


def require_tiny():
    """Give the tiny model's `LlamaCommand`, or skip the test if it cannot be downloaded."""
    command = _download()
    if isinstance(command, AgentError):
        pytest.skip(f"The tiny model cannot be downloaded: {command}")
    return command


def environment(folder, variables=None, **local):
    """An environment that finds the tiny model, with these `Local` settings."""
    return Environment(
        str(folder),
        sys.executable,
        {**_USER.variables, **(variables or {})},
        {"Local": {**SETTINGS, **local}},
    )


@asynccontextmanager
async def local_models(home):
    """The service, started and stopped as the host does it."""
    service = LocalModels(home)
    async with anyio.create_task_group() as tasks:
        await service.start(tasks)
    try:
        yield service
    finally:
        await service.stop()
