"""What a model's name means, and where downloads are kept."""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, suggestion

ALIASES = {
    "": "unsloth/Qwen3.5-4B-GGUF:Q4_K_M",
    "tiny": "ibm-granite/granite-4.0-350m:Q8_0",
}
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w-]+))?", re.ASCII)


@dataclass(frozen=True)
class HubModel:
    repository: str
    quantization: str = ""

    @classmethod
    def named(cls, model: str) -> "HubModel":
        match = _HUB_NAME.fullmatch(ALIASES.get(model, model))
        if not match:
            raise AgentError(
                f"There is no local model {model!r}.{suggestion(model, ['tiny'])} "
                f"{other_choices(model)}",
                "model_not_found",
            )
        return cls(match[1], (match[2] or "").upper())

    @property
    def title(self) -> str:
        return self.repository.partition("/")[2].removesuffix("-GGUF")


def other_choices(model: str) -> str:
    """Say what to use when this model cannot be had."""
    sized = {"": "`local` (2.7 GB)", "tiny": "`local:tiny` (0.4 GB)"}
    others = "".join(f"{text}, " for alias, text in sized.items() if alias != model)
    return (
        f"`%provider use` takes {others}`local:OWNER/NAME` from Hugging Face, "
        "`local:FILE.gguf`, or another provider from `%provider list`."
    )


def own_file(model: str, environment: Environment) -> Path | None:
    """Give the GGUF file that a model's name is the path of, or None if it is no path."""
    if not model.lower().endswith(".gguf"):
        return None
    path = Path(environment.folder, Path(model).expanduser())
    if not path.is_file():
        raise AgentError(f"There is no file {path}. {other_choices(model)}", "model_not_found")
    return path


@dataclass(frozen=True)
class Store:
    """The folder of downloads. It gives the paths of finished downloads only."""

    folder: Path

    @classmethod
    def of(cls, environment: Environment) -> "Store":
        chosen = Settings.of(environment).local.cache_folder
        folder = Path(chosen).expanduser() if chosen else _user_cache(environment) / "kernel_ext"
        return cls(Path(environment.folder, folder))

    @property
    def runtime(self) -> Path:
        return self.folder / "llama.cpp"

    @property
    def runtime_mark(self) -> Path:
        """Marks a whole install. A conda prefix holds its path, so cannot be moved into place."""
        return self.runtime / "complete"

    def server(self) -> Path | None:
        if not self.runtime_mark.exists():
            return None
        programs = self.runtime / ("Library/bin" if sys.platform == "win32" else "bin")
        found = shutil.which("llama-server", path=programs)
        return Path(found) if found else None

    def model_folder(self, model: HubModel) -> Path:
        parts = [*model.repository.split("/"), model.quantization]
        return self.folder / "models" / "--".join(filter(None, parts))

    def weights(self, model: HubModel) -> Path | None:
        """The model's file, or the first of its parts."""
        return min(self.model_folder(model).rglob("*.gguf"), default=None)


def _user_cache(environment: Environment) -> Path:
    variables = environment.variables
    if chosen := variables.get("XDG_CACHE_HOME") or variables.get("LOCALAPPDATA"):
        return Path(chosen)
    home = Path(variables.get("HOME") or Path.home())
    return home / ("Library/Caches" if sys.platform == "darwin" else ".cache")
