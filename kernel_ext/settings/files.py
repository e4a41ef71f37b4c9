"""Reading `jupyter_agent_config.py` and `.json` along Jupyter's config path."""

import json
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_config_dir, jupyter_config_path
from traitlets.config.loader import PyFileConfigLoader

from kernel_ext.settings import Settings
from kernel_ext.values.environment import Environment
from kernel_ext.values.errors import AgentError, suggestion

NAMES = ("jupyter_agent_config.py", "jupyter_agent_config.json")
# IPython's own config can hold settings too. Windows ignores dots and spaces at a name's end.
_ANY_NAME = re.compile(r"(jupyter_agent|ipython|ipython_kernel)_config\.(py|json)[. ]*", re.I)
_EXAMPLE = {
    ".py": 'A setting looks like `c.Consent.mode = "ask"`.',
    ".json": 'A setting looks like `{"Consent": {"mode": "ask"}}`.',
}


def load_settings() -> Settings:
    """Read the files once. A kernel has `LiveSettings`, which follows them."""
    return read_files(settings_files())


def settings_files() -> list[Path]:
    """The files that exist, each one overriding those before it."""
    return existing(possible_files())


def possible_files() -> list[Path]:
    # A relative entry would let a cloned repository redirect a key or switch consent off.
    folders = filter(Path.is_absolute, map(Path, jupyter_config_path()))
    return [folder / name for folder in reversed(dict.fromkeys(folders)) for name in NAMES]


def users_file() -> Path:
    """The file that `--save` writes."""
    return Path(jupyter_config_dir(), NAMES[1])


def holds_settings(path: Path, environment: Environment) -> bool:
    """Whether a file has a settings file's name, or one of that kernel's is a link to it."""
    variables = environment.variables
    folders: list[str | Path] = [
        *jupyter_config_path(),
        *variables.get("JUPYTER_CONFIG_PATH", "").split(os.pathsep),
        variables.get("JUPYTER_CONFIG_DIR", ""),
        Path(variables.get("HOME", ""), ".jupyter"),
        Path(environment.python).parent.parent / "etc" / "jupyter",
    ]
    links = (Path(folder, name) for folder in folders for name in NAMES)
    targets = {Path(os.path.realpath(link)) for link in links if link.is_absolute()}
    return bool(_ANY_NAME.fullmatch(path.name)) or path in targets


def existing(paths: Iterable[Path]) -> list[Path]:
    return list(filter(os.path.isfile, paths))  # unlike Path's, silent on a closed folder


def read_files(paths: Iterable[Path]) -> Settings:
    settings = Settings()
    for path in paths:
        add_file(path, settings)
    return settings


def add_file(path: Path, settings: Settings) -> None:
    """Lay one more file over these settings."""
    with blaming(path):
        _apply(_read(path), settings)
    for section in settings.sections:
        section.settle()


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except AgentError as error:
        raise AgentError(f"Correct {path}: {error}", "settings") from None


def json_text(data: bytes) -> str:
    """The text of a JSON file. An empty file counts as an empty object."""
    text = data.decode(json.detect_encoding(data))
    return text if text.strip() else "{}"


def _read(path: Path) -> Any:
    try:
        if path.suffix == ".json":
            return json.loads(json_text(path.read_bytes()))
        return PyFileConfigLoader(path.name, str(path.parent)).load_config()
    except (SyntaxError, json.JSONDecodeError) as error:
        place = f"line {error.lineno}" if error.lineno else "it"
        raise AgentError(
            f"{place} cannot be parsed: {error.msg}. {_EXAMPLE[path.suffix]}"
        ) from None
    except (Exception, SystemExit) as error:  # the file is a program, and may raise anything
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"line {lines[-1]}" if lines else "reading it"
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        raise AgentError(f"{place} raised {cause}. {_EXAMPLE[path.suffix]}") from None


def _apply(config: Any, settings: Settings) -> None:
    if not isinstance(config, Mapping):
        raise AgentError(f"it must hold one object. {_EXAMPLE['.json']}")
    sections = {type(section).__name__: section for section in settings.sections}
    for name, values in config.items():
        if name == "version":  # traitlets writes this into the JSON files that it saves
            continue
        if name not in sections:
            hint = suggestion(name, sections) or f" There are: {', '.join(sorted(sections))}."
            raise AgentError(f"`{name}` is not a section.{hint}")
        if not isinstance(values, Mapping):
            raise AgentError(f"`{name}` is a section. Give a value to one of its settings.")
        for key, value in values.items():
            sections[name].assign(key, value)
