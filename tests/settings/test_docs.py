import re
import subprocess
import sys
from pathlib import Path

from kernel_ext.settings import Settings
from kernel_ext.settings.files import load_settings

ROOT = Path(__file__).parents[2]


def test_the_settings_page_is_current():
    command = [sys.executable, ROOT / "scripts/settings-docs", "--check"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_every_setting_has_help():
    traits = [trait for part in Settings().sections for trait in part.traits(config=True).values()]
    assert [trait.name for trait in traits if not trait.help] == []


def test_the_samples_load_once_uncommented(tmp_path, monkeypatch):
    samples = (ROOT / "jupyter-config/jupyter_agent_config.py").read_text()
    uncommented = re.sub(r"^# (?=c\.| |\})", "", samples, flags=re.M)
    (tmp_path / "jupyter_agent_config.py").write_text(uncommented)
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path))
    changed = load_settings().changed()
    named = re.findall(r"^c\.(\w+)\.(\w+)", uncommented, flags=re.M)
    assert named
    assert all(name in changed[section] for section, name in named)
