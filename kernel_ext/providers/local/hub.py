"""Getting a model from Hugging Face: as GGUF where that is published, or else by converting it."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError

from kernel_ext.providers.local.progress import downloading, report, size
from kernel_ext.providers.local.store import HubModel
from kernel_ext.values.errors import AgentError

_USUAL_QUANTIZATIONS = ("Q4_K_M", "Q4_0", "Q8_0")
_PART = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")
_FOR_CONVERSION = re.compile(r"[^/]+\.safetensors|tokenizer\.json|chat_template\.jinja")


@dataclass(frozen=True)
class Repository:
    """One commit of a repository, so that all the files of a download belong together."""

    name: str
    commit: str | None
    files: tuple[str, ...]

    @classmethod
    def look_up(cls, name: str) -> "Repository | None":
        """None if the repository is missing or private: the hub answers alike for both."""
        try:
            info = huggingface_hub.model_info(name, timeout=30)
        except HfHubHTTPError as error:
            if error.response.status_code in (401, 403, 404):
                return None
            raise
        return cls(name, info.sha, tuple(file.rfilename for file in info.siblings or ()))

    @property
    def ggufs(self) -> list[str]:
        """Its language models. An `mmproj` file is the vision part of one."""
        return [file for file in self.files if file.endswith(".gguf") and "mmproj" not in file]

    def download(self, files: Sequence[str], folder: Path, title: str) -> None:
        total = sum(self._size(file) for file in files)
        if total > (free := shutil.disk_usage(folder).free):
            raise AgentError(
                f"{title} takes {size(total)}, and {folder.parent} has {size(free)} free. "
                "Make room, or set `Local.cache_folder`.",
                "setup",
            )
        with downloading(title, total, lambda: _bytes_in(folder)):
            for file in files:
                self.download_one(file, folder)

    def download_one(self, file: str, folder: Path) -> Path:
        return Path(
            huggingface_hub.hf_hub_download(self.name, file, revision=self.commit, local_dir=folder)
        )

    def _size(self, file: str) -> int:
        url = huggingface_hub.hf_hub_url(self.name, file, revision=self.commit)
        return huggingface_hub.get_hf_file_metadata(url).size or 0


def fetch(model: HubModel, folder: Path) -> None:
    """Make `folder` with the model's GGUF in it. It appears whole or not at all."""
    partial = folder.with_name(f"{folder.name}.partial")
    for leftover in (folder, partial):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir()
    try:
        _fill(partial, model)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _fill(folder: Path, model: HubModel) -> None:
    report(f"Looking up {model.repository}")
    named = Repository.look_up(model.repository)
    if named is None:
        raise AgentError(
            f"Hugging Face has no {model.repository} that you may read. "
            "Check the name, or set HF_TOKEN if it is private.",
            "model_not_found",
        )
    published = named if named.ggufs else Repository.look_up(f"{named.name}-GGUF")
    if published and published.ggufs:
        published.download(choose(published.ggufs, model), folder, model.title)
    else:
        _convert(named, model, folder)


def choose(files: Sequence[str], model: HubModel) -> list[str]:
    """Pick one quantization from a repository's GGUF files, and give all of its parts."""
    stems = sorted({_PART.sub("", file) for file in files}, key=lambda stem: (len(stem), stem))
    wanted = [model.quantization] if model.quantization else _USUAL_QUANTIZATIONS
    fitting = [
        stem
        for quantization in wanted
        for stem in stems
        if re.search(rf"(^|[-._/]){quantization}$", stem, re.IGNORECASE)
    ]
    if not fitting and (model.quantization or len(stems) > 1):
        offered = ", ".join(sorted({re.split(r"[-./]", stem)[-1] for stem in stems}))
        raise AgentError(
            f"{model.repository} has no {wanted[0]} file. "
            f"End its name with a colon and one of {offered}.",
            "model_not_found",
        )
    return [file for file in files if _PART.sub("", file) == (fitting or stems)[0]]


def _convert(repository: Repository, model: HubModel, folder: Path) -> None:
    from kernel_ext.providers.local import convert

    source = folder / "source"
    config = {}
    if "config.json" in repository.files:
        config = json.loads(repository.download_one("config.json", source).read_bytes())
    if not convert.can_convert(config) or model.quantization not in ("", "Q8_0"):
        raise AgentError(
            f"{repository.name} has no GGUF file, and only dense Granite 4 models are converted "
            "here, to Q8_0. Name a repository that has one: those usually end in -GGUF.",
            "model_not_found",
        )
    files = [file for file in repository.files if _FOR_CONVERSION.fullmatch(file)]
    repository.download(files, source, model.title)
    report(f"Converting {model.title} to GGUF")
    convert.convert(source, config, folder / f"{model.title}-Q8_0.gguf")
    shutil.rmtree(source)


def _bytes_in(folder: Path) -> int:
    total = 0
    with suppress(FileNotFoundError):  # a file was moved as it finished; the next poll counts it
        total = sum(path.stat().st_size for path in folder.rglob("*"))
    return total
