"""Figures that cannot be compressed, and turns that show them."""

import base64
import io
import random

import PIL.Image

from kernel_ext.testing import run_python

SIDE = 330
FIGURE_BYTES = 3 * SIDE * SIDE
SHOW = (
    "from IPython.display import Image, display\ndisplay(Image(open('figure-{}.png', 'rb').read()))"
)


def figure(seed, side=SIDE):
    pixels = random.Random(seed).randbytes(3 * side * side)
    PIL.Image.frombytes("RGB", (side, side), pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def encoded(seed):
    return base64.b64encode(figure(seed)).decode()


def draw(world, kernel, *seeds):
    """Have a turn show each of these figures."""
    kernel.run("%consent mode allow\n%provider add scripted --vision")
    for seed in seeds:
        (world.work / f"figure-{seed}.png").write_bytes(figure(seed))
        world.model.add(run_python(SHOW.format(seed)), f"That is figure {seed}.")
        kernel.run(f"%agent Show figure {seed}.")


def figures_in(task):
    outputs = [output for step in task.steps for output in step.result.outputs]
    return [each.strip() for output in outputs if (each := output.get("data", {}).get("image/png"))]


def on_disk(world):
    return sum(path.stat().st_size for path in world.home.path.glob("journal.sqlite*"))
