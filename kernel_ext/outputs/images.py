"""Making a picture small enough to send to a model."""

import base64
import io
from pathlib import Path

from kernel_ext.values.messages import Image

PIXELS = 800
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_LARGEST_UNSCALED = 2**20
_LARGEST_FILE = 32 * 2**20
_SUFFIXES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def read_picture(path: Path, pixels: int) -> Image | None:
    """Read a picture's file and shrink it. None if it is too large or damaged."""
    if path.stat().st_size > _LARGEST_FILE:
        return None
    return shrink(path.read_bytes(), f"image/{_SUFFIXES[path.suffix.lower()]}", pixels)


def shrink(picture: bytes, media_type: str, pixels: int) -> Image | None:
    """Fit a picture in a square of `pixels`. None if it is broken, or too large without Pillow."""
    try:
        picture, media_type = _scaled(picture, pixels)
    except ImportError:
        if len(picture) > _LARGEST_UNSCALED:
            return None
    except Exception:  # Pillow's decoders share no base class for a damaged file
        return None
    return Image(media_type, base64.b64encode(picture).decode())


def _scaled(picture: bytes, pixels: int) -> tuple[bytes, str]:
    import PIL.Image
    import PIL.ImageOps

    with PIL.Image.open(io.BytesIO(picture), formats=_FORMATS) as source:
        kind = "jpeg" if source.format == "JPEG" else "png"
        source.thumbnail((pixels, pixels))
        PIL.ImageOps.exif_transpose(source, in_place=True)
        # Some vendors draw transparency as black, which hides a plot's axes.
        paper = PIL.Image.new("RGBA", source.size, "white")
        paper.alpha_composite(source.convert("RGBA"))
    scaled = io.BytesIO()
    paper.convert("RGB").save(scaled, kind)
    return scaled.getvalue(), f"image/{kind}"
