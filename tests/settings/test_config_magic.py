import os
import subprocess
import sys

CELLS = """
from kernel_ext.settings.live import LiveSettings
shell = get_ipython()
live = LiveSettings(shell.config)
live.reread()
settings = live.current
shell.configurables += settings.sections
%config Providers.defualt = "typo"
%config Provider.default = "typo"
%config Consent.mode = "alow"
%config InteractiveShell.autocall = 0
%config Providers.default = "mine"
%config Providers.fallbacks = ["spare"]
print(settings.changed())
"""


def test_a_mistake_is_reported_once_and_later_settings_still_work(tmp_path):
    finished = subprocess.run(
        [sys.executable, "-m", "IPython", "--quick", "--Agent.max_steps=3", "-c", CELLS],
        env=os.environ | {"IPYTHONDIR": str(tmp_path), "JUPYTER_CONFIG_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    changed = {"Agent": {"max_steps": 3}, "Providers": {"default": "mine", "fallbacks": ["spare"]}}
    assert finished.stdout.endswith(f"{changed}\n")
    hints = [line.partition("Did you mean ")[2] for line in finished.stderr.splitlines()]
    assert hints == ["`default`?", "`Providers.NAME`?", "`allow`?"]
