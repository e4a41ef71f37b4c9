"""Breaks a real host in the ways that `FAULTS` names. Python loads it from PYTHONPATH."""

import os
import sys


def inject(faults):
    import anyio

    from kernel_ext.agent.tools.files import ReadFile
    from kernel_ext.delegation import run, tool

    async def hang(*arguments):
        await anyio.sleep_forever()

    async def drive_and_hang(self, drive=run.Run.drive):
        self._job.end = lambda task, error, value: vars(self._job).pop("end")
        await drive(self)
        await hang()

    targets = {
        "dropped result": (tool, "deliver", hang),
        "useless release": (tool.Delivery, "take", hang),
        "unborn child": (run.Run, "_run_child", hang),
        "unended run": (run.Run, "drive", drive_and_hang),
        "hanging read": (ReadFile, "run", hang),
    }
    for fault in faults:
        setattr(*targets[fault])


if "kernel_ext.host" in sys.orig_argv:
    inject(os.environ["FAULTS"].split(","))
