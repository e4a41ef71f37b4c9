"""Finding a kernelspec as the asking kernel would. The host's own Jupyter path may be another."""

import subprocess

import anyio
import msgspec

from kernel_ext.settings import Settings
from kernel_ext.values.base import Json, Value
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, suggestion
from kernel_ext.values.text import headline

_IPYKERNEL = ["-m", "ipykernel_launcher"]
_LIST_SPECS = """
import json, sys
from jupyter_client.kernelspec import KernelSpecManager
specs = KernelSpecManager().get_all_specs()
print()
print(json.dumps([sys.prefix, "python%i.%i" % sys.version_info[:2], specs]))
"""


class Spec(Value, frozen=True):
    spec: Json  # as in kernel.json
    resource_dir: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether it starts ipykernel directly, and so on this machine."""
        provisioner = self.spec.get("metadata", {}).get("kernel_provisioner", {})
        local = provisioner.get("provisioner_name", "local-provisioner") == "local-provisioner"
        return bool(local and self.spec["argv"][1:3] == _IPYKERNEL)


async def find_spec(environment: Environment, name: str | None) -> Spec:
    """Give the kernelspec of this name, or with none the asking kernel's own interpreter."""
    if name is None:
        argv = [environment.python, *_IPYKERNEL, "-f", "{connection_file}"]
        return Spec({"argv": argv, "language": "python"})
    prefix, versioned, specs = await _list_specs(environment)
    check_name(name.lower(), {known: found.spec for known, found in specs.items()})
    found = specs[name.lower()]
    # jupyter_client would fill in both of these from the host's interpreter.
    argv = [word.replace("{prefix}", prefix) for word in found.spec["argv"]]
    if argv and argv[0] in ("python", "python3", versioned):
        argv[0] = environment.python
    return Spec(found.spec | {"argv": argv}, found.resource_dir)


def check_name(name: str, specs: dict[str, Json]) -> None:
    if name not in specs:
        known = ", ".join(sorted(specs)) or "none"
        raise AgentError(
            f"There is no kernelspec `{name}`.{suggestion(name, specs)} There are: {known}.",
            "kernel",
        )
    language = str(specs[name].get("language") or "python")
    if not language.lower().startswith("python"):
        raise AgentError(
            f"The kernelspec `{name}` runs {language}. Children need Python.", "kernel"
        )


async def _list_specs(environment: Environment) -> tuple[str, str, dict[str, Spec]]:
    try:
        with anyio.fail_after(Settings.of(environment).delegation.start_seconds):
            listing = await anyio.run_process(
                [environment.python, "-P", "-c", _LIST_SPECS],
                cwd=environment.folder,
                env=environment.variables,
                stdin=subprocess.DEVNULL,
            )
    except (OSError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace").strip().rpartition("\n")[2]
        reason = headline(said or repr(error), 200)
        raise AgentError(
            f"The kernelspecs could not be listed: {reason}. Try `jupyter kernelspec list`.",
            "kernel",
        ) from None
    last_line = listing.stdout.splitlines()[-1]
    return msgspec.json.decode(last_line, type=tuple[str, str, dict[str, Spec]])
