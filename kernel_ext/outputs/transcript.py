"""What came of running code: outputs for the user, and text and images for the model."""

import base64

from kernel_ext.outputs.bundles import PICTURES
from kernel_ext.outputs.collector import TEXT_CHARACTERS, Collector
from kernel_ext.outputs.images import PIXELS, shrink
from kernel_ext.outputs.text import Ends
from kernel_ext.redaction import Mask
from kernel_ext.values.base import Json
from kernel_ext.values.messages import Image, Result

_MOST_IMAGES = 3


class Transcript(Collector):
    """A collector that gives the model up to `limit` characters, and figures of up to `pixels`."""

    def __init__(self, limit: int, mask: Mask, pixels: int = PIXELS) -> None:
        super().__init__(max(limit, TEXT_CHARACTERS), mask)
        self._limit, self._pixels = limit, pixels
        self._conclusion: Result | None = None

    def conclude(self, result: Result) -> None:
        """For a tool that words its own result. What was collected only served the live view."""
        self._conclusion = result

    def result(self) -> Result:
        if self._conclusion:
            return self._conclusion
        with self._lock:
            outputs, told = self.outputs, Ends(self._limit)
            for entry in self._entries:
                entry.tell(told)
        # Taking colours out may have joined the halves of a secret.
        text = self._mask.text(str(told)).strip("\n").rstrip() or "(no output)"
        images = self._images(outputs)
        return Result(text, self._failed, images, outputs, statements=self._statements)

    def _images(self, outputs: tuple[Json, ...]) -> tuple[Image, ...]:
        """The last few figures: a later one tends to be the corrected one."""
        figures = [out["data"] for out in outputs if out.get("data", {}).keys() & PICTURES]
        images = map(self._image, figures[-_MOST_IMAGES:])
        return tuple(image for image in images if image)

    def _image(self, data: Json) -> Image | None:
        media_type = next(kind for kind in PICTURES if kind in data)
        try:
            picture = base64.b64decode(str(data[media_type]))
        except ValueError:
            return None
        return shrink(picture, media_type, self._pixels)
